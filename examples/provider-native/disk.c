/* A native helper. Its input is a path, and its reply the megabytes that are free there.
 *
 *     cc -shared -fPIC -o libdisk.so disk.c
 */
#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

/* Each call of `reply` adds to the answer. With a result other than 0, the answer is an error message. */
int codeybox_call(const uint8_t *input, size_t length, void (*reply)(void *, const uint8_t *, size_t), void *context) {
    char path[PATH_MAX], answer[128];
    struct statvfs disk;

    snprintf(path, sizeof path, "%.*s", (int)length, (const char *)input);
    int failed = statvfs(path, &disk) != 0;
    if (failed)
        snprintf(answer, sizeof answer, "statvfs: %s", strerror(errno));
    else
        snprintf(answer, sizeof answer, "%llu", (unsigned long long)disk.f_bavail * disk.f_frsize >> 20);
    reply(context, (const uint8_t *)answer, strlen(answer));
    return failed;
}
