// Strided conversion on the device. `_launch.py` packs a Job and picks the kernel.

#include "cast.cu"

// The simulated driver has its own definitions, with which it checks every access to device memory.
#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define GLOBAL(type, address) (*(type *)__cvta_global_to_generic(address))
#endif

enum { MAX_RANK = 48, PACK = 8, TILE = 32, THREADS = 256 };

// Strides are in bytes.
typedef struct {
    i64 extent, source, target, subtract, scale;
} Axis;

// The addresses of one element and its operands.
typedef struct {
    u64 source, target, subtract, scale;
} Place;

typedef struct {
    Cast cast;
    Place origin;
    u64 channels;      // address of the source's index for each index of channel_axis
    u64 count;         // packs or tiles
    int channel_axis;  // -1 if none
    int rank;
    Axis axes[MAX_RANK];  // the target's fastest first
} Job;

// Large arrays get a build of their own, in which every test of the cast folds away.
#ifdef FIXED_CAST
extern "C" __device__ const Cast fixed_cast = {FIXED_CAST};
#define CAST_OF(job) fixed_cast
#define UNROLL _Pragma("unroll")
#else
#define CAST_OF(job) (job).cast
#define UNROLL _Pragma("unroll 1")
#endif

INLINE Element load(u64 address, u32 size, u32 aligned) {
    Element element = {0, 0};
    if (!aligned) {
        for (u32 byte = 0; byte < size; byte++) {
            u64 shifted = (u64)GLOBAL(const u8, address + byte) << 8 * (byte % 8);
            if (byte < 8) element.low |= shifted;
            else element.high |= shifted;
        }
    }
    else if (size == 1) element.low = GLOBAL(const u8, address);
    else if (size == 2) element.low = GLOBAL(const u16, address);
    else if (size == 4) element.low = GLOBAL(const u32, address);
    else if (size == 8) element.low = GLOBAL(const u64, address);
    else element = GLOBAL(const Element, address);
    return element;
}

INLINE void store(u64 address, u32 size, u32 aligned, Element element) {
    if (!aligned) {
        for (u32 byte = 0; byte < size; byte++)
            GLOBAL(u8, address + byte) = (u8)((byte < 8 ? element.low : element.high) >> 8 * (byte % 8));
    }
    else if (size == 1) GLOBAL(u8, address) = (u8)element.low;
    else if (size == 2) GLOBAL(u16, address) = (u16)element.low;
    else if (size == 4) GLOBAL(u32, address) = (u32)element.low;
    else if (size == 8) GLOBAL(u64, address) = element.low;
    else GLOBAL(Element, address) = element;
}

INLINE u32 vector_size(u32 size) { return size == 1 ? PACK : 16; }

INLINE int is_vector(u64 address, i64 stride, u32 size) {
    return stride == size && !(address & (vector_size(size) - 1));
}

// Reads PACK neighbours with the widest loads.
INLINE void load_pack(u64 address, u32 size, Element *pack) {
    Element vector = {0, 0};
    UNROLL for (u32 i = 0; i < PACK; i++) {
        u32 byte = i * size;
        if (byte % 16 == 0) vector = load(address + byte, vector_size(size), 1);
        pack[i].low = (byte % 16 < 8 ? vector.low : vector.high) >> 8 * (byte % 8) & mask_of(size);
        pack[i].high = size == 16 ? vector.high : 0;
    }
}

INLINE void store_pack(u64 address, u32 size, const Element *pack) {
    Element vector = {0, 0};
    UNROLL for (u32 i = 0; i < PACK; i++) {
        u32 byte = i * size;
        if (byte % 16 == 0) vector = pack[i];
        else if (byte % 16 < 8) vector.low |= pack[i].low << 8 * (byte % 8);
        else vector.high |= pack[i].low << 8 * (byte % 8);
        if ((byte + size) % vector_size(size) == 0) store(address + byte / 16 * 16, vector_size(size), 1, vector);
    }
}

INLINE Operands load_operands(Cast cast, Place place) {
    Operands operands = {0, 0};
    if (cast.working_size) {
        operands.subtract = load(place.subtract, cast.working_size, 1).low;
        operands.scale = load(place.scale, cast.working_size, 1).low;
    }
    return operands;
}

// Divides *rest by extent and returns the remainder. A GPU divides 32-bit numbers several times faster.
INLINE i64 split_off(u64 *rest, u64 extent) {
    u64 whole = *rest;
    *rest = whole < extent ? 0 : whole >> 32 ? whole / extent : (u32)whole / (u32)extent;
    return (i64)(whole - *rest * extent);
}

INLINE Place advance(const Job *job, Place place, int axis, i64 index) {
    i64 source_index = axis == job->channel_axis ? GLOBAL(const i64, job->channels + 8 * index) : index;
    place.source += source_index * job->axes[axis].source;
    place.target += index * job->axes[axis].target;
    place.subtract += index * job->axes[axis].subtract;
    place.scale += index * job->axes[axis].scale;
    return place;
}

// The place with the given flat index over the axes from first_axis on.
INLINE Place locate(const Job *job, int first_axis, u64 flat) {
    Place place = job->origin;
    for (int axis = first_axis; axis < job->rank; axis++)
        place = advance(job, place, axis, split_off(&flat, job->axes[axis].extent));
    return place;
}

// Each thread converts PACK neighbours along axis 0.
KERNEL convert_rows(const Job job) {
    const Cast cast = CAST_OF(job);
    const Axis inner = job.axes[0];
    const u32 source_size = size_of(cast.source), target_size = size_of(cast.target);
    for (u64 item = (u64)blockIdx.x * THREADS + threadIdx.x; item < job.count; item += (u64)gridDim.x * THREADS) {
        u64 rest = item;
        const i64 first = split_off(&rest, (u64)(inner.extent + PACK - 1) / PACK) * PACK;
        const int length = inner.extent - first < PACK ? (int)(inner.extent - first) : PACK;
        const Place row = locate(&job, 1, rest), start = advance(&job, row, 0, first);
        Element pack[PACK] = {{0, 0}};

        if (length == PACK && job.channel_axis != 0 && is_vector(start.source, inner.source, source_size)) {
            load_pack(start.source, source_size, pack);
        } else {
            UNROLL for (int i = 0; i < PACK; i++)
                if (i < length) pack[i] = load(advance(&job, row, 0, first + i).source, source_size, cast.aligned);
        }

        Operands operands = load_operands(cast, start);
        UNROLL for (int i = 0; i < PACK; i++) {
            if ((inner.subtract || inner.scale) && i < length)
                operands = load_operands(cast, advance(&job, row, 0, first + i));
            pack[i] = convert_element(cast, pack[i], operands);
        }

        if (length == PACK && is_vector(start.target, inner.target, target_size)) {
            store_pack(start.target, target_size, pack);
        } else {
            UNROLL for (int i = 0; i < PACK; i++)
                if (i < length) store(start.target + i * inner.target, target_size, cast.aligned, pack[i]);
        }
    }
}

// Each block reads a tile along axis 1, the source's fastest, and writes it along axis 0, the target's.
KERNEL convert_tiles(const Job job) {
    // One plane for each 32-bit word of an element. The spare column spreads a column over all banks.
    __shared__ u32 tile[4][TILE][TILE + 1];
    const Cast cast = CAST_OF(job);
    const u32 source_size = size_of(cast.source);
    const i64 width = job.axes[0].extent, height = job.axes[1].extent;
    const int lane = threadIdx.x % TILE, first_line = threadIdx.x / TILE;
    for (u64 item = blockIdx.x; item < job.count; item += gridDim.x) {
        u64 rest = item;
        const i64 left = split_off(&rest, (u64)(width + TILE - 1) / TILE) * TILE;
        const i64 top = split_off(&rest, (u64)(height + TILE - 1) / TILE) * TILE;
        const Place plane = locate(&job, 2, rest);

        UNROLL for (int pass = 0; pass < TILE; pass += THREADS / TILE) {
            const int line = first_line + pass;
            if (left + line >= width || top + lane >= height) continue;
            Place place = advance(&job, advance(&job, plane, 1, top + lane), 0, left + line);
            Element element = load(place.source, source_size, cast.aligned);
            tile[0][line][lane] = (u32)element.low;
            if (source_size > 4) tile[1][line][lane] = (u32)(element.low >> 32);
            if (source_size > 8) tile[2][line][lane] = (u32)element.high;
            if (source_size > 8) tile[3][line][lane] = (u32)(element.high >> 32);
        }
        __syncthreads();

        UNROLL for (int pass = 0; pass < TILE; pass += THREADS / TILE) {
            const int line = first_line + pass;
            if (left + lane >= width || top + line >= height) continue;
            Place place = advance(&job, advance(&job, plane, 0, left + lane), 1, top + line);
            Element element = {tile[0][lane][line], 0};
            if (source_size > 4) element.low |= (u64)tile[1][lane][line] << 32;
            if (source_size > 8) element.high = tile[2][lane][line] | (u64)tile[3][lane][line] << 32;
            element = convert_element(cast, element, load_operands(cast, place));
            store(place.target, size_of(cast.target), cast.aligned, element);
        }
        __syncthreads();
    }
}
