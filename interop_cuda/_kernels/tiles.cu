// Tiles: a block reads TILE_WIDTH x TILE_HEIGHT elements along axis 1, the source's fastest, and writes them along
// axis 0, the output's, through shared memory. Neighbouring blocks lie along the output's rows.

enum {
    READS = TILE_WIDTH * TILE_HEIGHT / PACK / THREADS,       // the packs that a thread loads
    WRITES = TILE_WIDTH * TILE_HEIGHT / OUT_PACK / THREADS,  // the packs that it stores
    // The bytes of one line in shared memory. The padding spreads a column over the banks.
    PITCH = TILE_HEIGHT * SIZE(OUT) + (SIZE(OUT) < 4 ? 4 : SIZE(OUT)),
};

// Runs one thread of the kernel.
INLINE void run_tiles(Launch launch) {
    __shared__ uint4 tile[TILE_WIDTH * PITCH / 16];
    Index corner[RANK];
    split_index(launch, blockIdx.x, corner);
    corner[0] *= TILE_WIDTH, corner[1] *= TILE_HEIGHT;
    const Index width = (Index)launch.specific->width - corner[0], height = (Index)launch.specific->height - corner[1];

    // Load all the inputs, with neighbouring threads along axis 1.
    const u32 read_x = threadIdx.x * PACK / TILE_HEIGHT, read_y = threadIdx.x * PACK % TILE_HEIGHT;
    const u32 read_step = THREADS * PACK / TILE_HEIGHT;
    Item inputs[READS][OPERANDS][PACK];
    EACH_INPUT(k) {
        const i64 across = stride_of(launch, k, 0);
        u64 address = address_of(launch, k, corner) + read_x * across + read_y * (i64)stride_of(launch, k, 1);
        EACH(r, READS) {
            if (read_x + r * read_step < width && read_y < height) load_run(launch, k, address, 1, PACK, inputs[r][k]);
            address += read_step * across;
        }
    }

    // Compute the results, and put them in shared memory.
    EACH(r, READS) {
        if (read_x + r * read_step >= width || read_y >= height) continue;
        u8 *cells = (u8 *)tile + (read_x + r * read_step) * PITCH + read_y * SIZE(OUT);
        EACH(i, PACK) {
            const Item result = COMPUTE(launch, inputs[r], i);
            WRITE_WORDS(POINTED_TO, cells + i * SIZE(OUT), SIZE(OUT), result.words);
        }
    }
    __syncthreads();

    // Store them, with neighbouring threads along axis 0.
    const u32 write_y = threadIdx.x * OUT_PACK / TILE_WIDTH, write_x = threadIdx.x * OUT_PACK % TILE_WIDTH;
    const u32 write_step = THREADS * OUT_PACK / TILE_WIDTH;
    const i64 down = stride_of(launch, OUT, 1);
    u64 address = address_of(launch, OUT, corner) + write_y * down + write_x * (i64)stride_of(launch, OUT, 0);
    EACH(w, WRITES) {
        const u8 *cells = (const u8 *)tile + write_x * PITCH + (write_y + w * write_step) * SIZE(OUT);
        Item results[OUT_PACK];
        EACH(i, OUT_PACK) {
            READ_WORDS(POINTED_TO, cells + i * PITCH, SIZE(OUT), results[i].words);
        }
        if (write_y + w * write_step < height && write_x < width) store_run(launch, OUT, address, OUT_PACK, results);
        address += write_step * down;
    }
}

ENTRY_POINT(run_tiles)
