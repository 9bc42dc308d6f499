// The start-up of cuDNN 9.24, without which XLA compiles nothing.
#include <stddef.h>

int cudnnCreate(void **handle) { return *handle = handle, 0; }
int cudnnDestroy(void *handle) { return 0; }
int cudnnSetStream(void *handle, void *stream) { return 0; }
size_t cudnnGetVersion(void) { return 92400; }

int cudnnGetProperty(int part, int *number) {
    static const int version[] = {9, 24, 0};
    return *number = version[part], 0;
}
