/* A native helper that misbehaves in the way that the first letter of its input names. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const uint8_t block[1 << 16];

int codeybox_call(const uint8_t *input, size_t length, void (*reply)(void *, const uint8_t *, size_t), void *context) {
    switch (length ? input[0] : 0) {
    case 'c':
        abort();
    case 'h':
        pause();
        return 0;
    case 'l':
        for (int count = 0; count < 100; count++)
            reply(context, block, sizeof block);
        return 0;
    default:
        reply(context, (const uint8_t *)"no luck", 7);
        return 3;
    }
}
