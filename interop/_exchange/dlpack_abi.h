/* The structs and constants of DLPack 1.x that interop uses. A test compares their layouts with the official header. */
#ifndef INTEROP_DLPACK_ABI_H
#define INTEROP_DLPACK_ABI_H

#include <stdint.h>

enum { DLPACK_MAJOR = 1, DLPACK_MINOR = 3 };
enum { DEVICE_CPU = 1, DEVICE_CUDA = 2, DEVICE_PINNED = 3, DEVICE_MANAGED = 13 };
enum { FLAG_READ_ONLY = 1, FLAG_COPIED = 2 };

typedef struct {
    uint32_t major, minor;
} DLPackVersion;

typedef struct {
    int32_t device_type, device_id;
} DLDevice;

typedef struct {
    uint8_t code;   /* the family of types, such as signed integers */
    uint8_t bits;   /* the width of one value */
    uint16_t lanes; /* the number of values in one element */
} DLDataType;

/* The description of an array, which owns nothing. */
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides;     /* in elements; NULL means row-major */
    uint64_t byte_offset; /* from `data` to the first element */
} DLTensor;

/* An array with its owner, in the legacy form from before DLPack 1.0. `manager_ctx` is the producer's own, and the
 * consumer calls `deleter` when it has finished with the memory. */
typedef struct DLManagedTensor {
    DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *);
} DLManagedTensor;

/* The same since DLPack 1.0, which adds a version and the FLAG_ bits. */
typedef struct DLManagedTensorVersioned {
    DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;

typedef struct DLPackExchangeAPIHeader {
    DLPackVersion version;
    struct DLPackExchangeAPIHeader *prev_api; /* the table for an older version, or NULL */
} DLPackExchangeAPIHeader;

typedef void (*DLPackErrorSetter)(void *context, const char *kind, const char *message);

/* The C exchange table, through which a type's arrays are exchanged with no Python call. Each function returns 0, or -1
 * with an error set. */
typedef struct {
    DLPackExchangeAPIHeader header;
    int (*managed_tensor_allocator)(DLTensor *prototype, DLManagedTensorVersioned **out, void *context,
                                    DLPackErrorSetter);
    int (*managed_tensor_from_py_object_no_sync)(void *object, DLManagedTensorVersioned **out);
    int (*managed_tensor_to_py_object_no_sync)(DLManagedTensorVersioned *tensor, void **out);
    int (*dltensor_from_py_object_no_sync)(void *object, DLTensor *out);
    int (*current_work_stream)(int32_t device_type, int32_t device_id, void **out);
} DLPackExchangeAPI;

#endif
