//! The scripts behind `make dist`, with this build in place of the release.

use codeybox_test_support::*;

#[test]
fn the_tarball_and_the_deb_run_the_demo_outside_the_checkout() {
    let world = World::new();
    world.command("strip").args(["-o", "codeybox"]).arg(&world.binary).ok();
    let script = |name: &str| world.command(source_root().join("scripts").join(name));
    script("dist").args([world.path("codeybox"), world.path("dist")]).env("DPKG_DEB_COMPRESSOR_TYPE", "none").ok();
    script("check-dist").arg(world.path("dist")).ok();
    assert_contains(world.sh("dpkg-deb --contents dist/*.deb"), "systemd/system/codeybox.socket");
}
