// The upper triangle of B^T B, where B = values - shift, in one read of up to 128 columns.
//
// A thread block takes a stretch of rows, and stages a few at a time in shared memory. Each
// thread holds one 8 x 8 tile of the triangle in registers. There are more threads than tiles, so
// groups of threads share out the staged rows. Nothing is atomic: a repeat gives the same bits.

constexpr int THREADS = 256;
constexpr int LOADS = 16;   // Values that a thread fetches for each stage.
constexpr int CHAIN = 512;  // Products added up in Real before double takes over.

struct __align__(16) Quad { Real value[4]; };
struct Tile { int down, across; };

__device__ __forceinline__ Tile find_tile(int index, int side) {
    int down = 0;
    for (; index >= side - down; ++down) index -= side - down;
    return {down, down + index};
}

// A tile takes four columns from each half of the row, which avoids bank conflicts.
__device__ __forceinline__ int tile_column(int tile, int position, int side) {
    return 4 * (tile + position / 4 * side) + position % 4;
}

__device__ __forceinline__ void fetch(
        Real (&next)[LOADS], const Real* from, long long step, int count, Real padding) {
#pragma unroll
    for (int i = 0; i < LOADS; ++i, from += step) next[i] = i < count ? *from : padding;
}

// With side = ceil(width / 8): `products` is blocks x (8 side) x (8 side) and starts as zeros.
extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Real) == 4 ? 2 : 1) narrow_scatter(
        const Real* __restrict__ values, long long rows, int width, long long row_step,
        long long column_step, const Real* __restrict__ shift, double* products) {
    __shared__ Quad staged_quads[THREADS * LOADS / 4];
    Real* const staged = (Real*)staged_quads;

    const int thread = threadIdx.x;
    const int side = (width + 7) / 8, padded = 8 * side;
    const int tiles = side * (side + 1) / 2, groups = THREADS / tiles;
    const int lanes = THREADS / padded;
    const int rows_each = lanes * LOADS / groups, stage_rows = rows_each * groups;

    // Neighbouring threads fetch neighbouring addresses, whichever way the values lie.
    const bool by_column = row_step == 1;
    const int column = by_column ? thread / lanes : thread % padded;
    const int lane = by_column ? thread % lanes : thread / padded;
    const bool fetches = thread < lanes * padded, has_column = fetches && column < width;
    const Real offset = has_column ? shift[column] : 0;

    const long long first = rows * blockIdx.x / gridDim.x;
    int left = (int)(rows * (blockIdx.x + 1) / gridDim.x - first);
    const Real* from = values + (first + lane) * row_step + column * column_step;
    const auto count = [&] {
        return has_column ? ((left < stage_rows ? left : stage_rows) - lane + lanes - 1) / lanes : 0;
    };

    const int group = thread / tiles;
    const Tile own = find_tile(thread % tiles, side);
    Real tile[8][8] = {}, next[LOADS];
    int chain = 0;

    fetch(next, from, lanes * row_step, count(), offset);
    while (left > 0) {
        if (fetches) {
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                staged[(lane + i * lanes) * padded + column] = next[i] - offset;
            }
        }
        __syncthreads();

        // The next rows travel while these are multiplied.
        left -= stage_rows;
        from += stage_rows * row_step;
        fetch(next, from, lanes * row_step, count(), offset);
        if (group < groups) {
            for (int row = group; row < stage_rows; row += groups) {
                const Quad* quads = staged_quads + row * 2 * side;
                const Quad down[2] = {quads[own.down], quads[side + own.down]};
                const Quad across[2] = {quads[own.across], quads[side + own.across]};
#pragma unroll
                for (int i = 0; i < 64; ++i) {
                    tile[i / 8][i % 8] += down[i / 32].value[i / 8 % 4] * across[i % 8 / 4].value[i % 4];
                }
            }
        }
        __syncthreads();

        chain += rows_each;
        if (chain < CHAIN && left > 0) continue;
        chain = 0;
        // Add up the groups' tiles in double, as many entries at a time as the stage holds.
#pragma unroll
        for (int part = 0; part < 64; part += LOADS) {
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                Real& entry = tile[(part + i) / 8][(part + i) % 8];
                staged[i * THREADS + thread] = entry;
                entry = 0;
            }
            __syncthreads();
            for (int job = thread; job < LOADS * tiles; job += THREADS) {
                const int i = job / tiles, index = job % tiles;
                const Tile at = find_tile(index, side);
                const int a = tile_column(at.down, (part + i) / 8, side);
                const int b = tile_column(at.across, (part + i) % 8, side);
                if (at.down == at.across && a > b) continue;
                double total = 0;
                for (int g = 0; g < groups; ++g) total += staged[i * THREADS + g * tiles + index];
                products[(blockIdx.x * padded + (a < b ? a : b)) * padded + (a < b ? b : a)] += total;
            }
            __syncthreads();
        }
    }
}
