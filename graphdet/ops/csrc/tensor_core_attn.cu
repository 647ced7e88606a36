// Deformable attention on small feature maps, as matrix products on tensor cores. It needs compute capability 8.0.
//
// A map is the values V (cells, channels) of one head in one sample. Adding each corner's scale to the entry of its
// query and cell gives the sampling matrix A (queries, cells). With G, the gradient of the output:
//
//   forward          output = A V
//   backward_value   grad_value = A' G
//   backward_points  gathers each corner's dot product from G V'
//
// Only a few rows of A exist at a time, in shared memory. No atomics are used, so results are deterministic.
//
// Besides the macros of common.cu, whose FORMAT must be 1 or 2, the compiler is given:
//   MAX_WARPS      the most warps in a block; `backward_value` has exactly this many
//   CHUNK_QUERIES  the rows of A that `backward_value` holds at a time; a multiple of 16
//   WARP_CELLS     the cells whose gradient one warp of `backward_value` accumulates; a multiple of 16
//   SLICE_WIDTH    the channels that a warp accumulates at a time; a multiple of 16

#include "common.cu"

constexpr int WARP = 32, TILE = 16;
// Rows in shared memory are an odd number of 16-byte units apart, so that 8 of them lie in different banks.
constexpr int ROW_PADDING = 8;

__device__ constexpr int divide_up(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }
__device__ constexpr int pad_to_tiles(int count) { return divide_up(count, TILE) * TILE; }
__device__ constexpr int get_alignment(int float_count) { return float_count % 4 == 0 ? 16 : float_count % 2 ? 4 : 8; }

constexpr int PADDED_WIDTH = pad_to_tiles(WIDTH), VALUE_STRIDE = PADDED_WIDTH + ROW_PADDING;
constexpr int SLICE_TILES = SLICE_WIDTH / TILE, SLICE_STRIDE = SLICE_WIDTH + ROW_PADDING;

// A warp holds a 16 x 16 tile as four 8 x 8 quadrants, in column-major order. Each lane has two adjacent entries of
// each quadrant, at `get_row(quadrant)` and from `get_column(quadrant)`. This is the layout of PTX's mma.m16n8k16.
struct Tile {
  unsigned pairs[4];
};
struct Accumulator {
  float pairs[4][2] = {};
};
struct alignas(8) FloatPair {
  float first, second;
};

__device__ inline int get_lane() { return threadIdx.x % WARP; }
__device__ inline int get_row(int quadrant) { return get_lane() / 4 + quadrant % 2 * 8; }
__device__ inline int get_column(int quadrant) { return get_lane() % 4 * 2 + quadrant / 2 * 8; }

#ifdef __CUDACC__  // a host build emulates these instructions
__device__ inline char* get_shared_memory() {
  extern __shared__ __align__(16) char shared_memory[];
  return shared_memory;
}

__device__ inline unsigned to_shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <int BYTES>
__device__ inline void ptx_cp_async(void* target, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to_shared_address(target)),
               "l"(__cvta_generic_to_global(source)), "n"(BYTES)
               : "memory");
}

__device__ inline void ptx_cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ inline void ptx_ldmatrix(unsigned (&result)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(result[0]), "=r"(result[1]), "=r"(result[2]), "=r"(result[3])
               : "r"(to_shared_address(row))
               : "memory");
}

__device__ inline void ptx_ldmatrix_trans(unsigned (&result)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(result[0]), "=r"(result[1]), "=r"(result[2]), "=r"(result[3])
               : "r"(to_shared_address(row))
               : "memory");
}

#if FORMAT == 1
#define OPERAND_TYPES "f16.f16"
#else
#define OPERAND_TYPES "bf16.bf16"
#endif
__device__ inline void ptx_mma(float (&top)[2], float (&bottom)[2], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." OPERAND_TYPES
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

// For ldmatrix, each group of 8 lanes points to the rows of one quadrant.
__device__ inline const Stored* get_lane_row(const Stored* corner, int stride) {
  return corner + get_lane() % TILE * stride + get_lane() / TILE * 8;
}

__device__ inline Tile load_tile(const Stored* corner, int stride) {
  Tile tile;
  ptx_ldmatrix(tile.pairs, get_lane_row(corner, stride));
  return tile;
}

__device__ inline Tile load_transposed_tile(const Stored* corner, int stride) {
  unsigned quadrants[4];
  ptx_ldmatrix_trans(quadrants, get_lane_row(corner, stride));
  return {{quadrants[0], quadrants[2], quadrants[1], quadrants[3]}};
}

// sum += left right'
__device__ inline void multiply_add(Accumulator& sum, const Tile& left, const Tile& right) {
  ptx_mma(sum.pairs[0], sum.pairs[1], left.pairs, right.pairs[0], right.pairs[2]);
  ptx_mma(sum.pairs[2], sum.pairs[3], left.pairs, right.pairs[1], right.pairs[3]);
}

// One head's rows of a (batch, rows, heads, WIDTH) tensor in global memory. Entries outside it are read as 0, and are
// not written.
template <class Element>
struct HeadMatrix {
  Element* data;
  int rows;
  Index stride;

  __device__ Element* get_address(int row, int column) const { return data + row * stride + column; }
  __device__ bool contains(int row, int column) const { return row < rows && column < WIDTH; }

  __device__ Tile read_tile(int first_row, int first_column) const {
    Tile tile = {};
#pragma unroll
    for (int quadrant = 0; quadrant < 4; ++quadrant) {
      const int row = first_row + get_row(quadrant), column = first_column + get_column(quadrant);
      if (!contains(row, column)) continue;
      const Stored* pair = get_address(row, column);
      if constexpr (WIDTH % 2 == 0) tile.pairs[quadrant] = *(const unsigned*)pair;
      else tile.pairs[quadrant] = pair[0] | (column + 1 < WIDTH ? (unsigned)pair[1] << 16 : 0);
    }
    return tile;
  }

  __device__ void write_tile(int first_row, int first_column, const Accumulator& sum) const {
#pragma unroll
    for (int quadrant = 0; quadrant < 4; ++quadrant) {
      const int row = first_row + get_row(quadrant), column = first_column + get_column(quadrant);
      if (!contains(row, column)) continue;
      Stored* pair = get_address(row, column);
      const Stored first = narrow(sum.pairs[quadrant][0]), second = narrow(sum.pairs[quadrant][1]);
      if constexpr (WIDTH % 2 == 0) {
        *(unsigned*)pair = first | (unsigned)second << 16;
      } else {
        pair[0] = first;
        if (column + 1 < WIDTH) pair[1] = second;
      }
    }
  }

  // The whole block starts to copy (row_count, COLUMNS) entries to shared memory. `finish_copies` must follow.
  template <int COLUMNS>
  __device__ void start_copy(Stored* target, int first_row, int row_count, int first_column) const {
    constexpr int ROW_PACKS = COLUMNS / PACK;
    for (int index = threadIdx.x; index < row_count * ROW_PACKS; index += blockDim.x) {
      const int row = index / ROW_PACKS, column = index % ROW_PACKS * PACK;
      Pack* pack = (Pack*)(target + row * (COLUMNS + ROW_PADDING) + column);
      if (!contains(first_row + row, first_column + column)) {
        *pack = {};
        continue;
      }
      const Pack* source = (const Pack*)get_address(first_row + row, first_column + column);
      if constexpr (sizeof(Pack) >= 4) ptx_cp_async<sizeof(Pack)>(pack, source);
      else *pack = *source;  // too narrow for an asynchronous copy
    }
  }
};

__device__ inline void finish_copies() {
  ptx_cp_async_wait_all();
  __syncthreads();
}

// The map that a block serves. Consecutive blocks are the splits of one map, and divide its work among them.
struct Map {
  int sample, head, split, splits;

  __device__ Map(const Sizes& sizes) {
    const unsigned heads = sizes.heads, maps = (unsigned)sizes.items / (unsigned)sizes.queries;
    splits = gridDim.x / maps;
    split = blockIdx.x % splits;
    head = blockIdx.x / splits % heads;
    sample = blockIdx.x / splits / heads;
  }

  template <class Element>
  __device__ HeadMatrix<Element> select(const Sizes& sizes, Element* tensor, Index rows) const {
    return {tensor + (sample * rows * sizes.heads + head) * WIDTH, (int)rows, sizes.heads * WIDTH};
  }

  // In `forward` and `backward_points`, the warps of all splits take turns at tiles of queries.
  __device__ int get_first_query() const { return (split * blockDim.x + threadIdx.x) / WARP * TILE; }
  __device__ int get_query_step() const { return splits * blockDim.x / WARP * TILE; }
};

struct alignas(get_alignment(POINTS * DIMS)) LevelLocations {
  float coordinates[POINTS][DIMS];
};
struct alignas(get_alignment(POINTS)) LevelWeights {
  float values[POINTS];
};

// The sampling points of QUERIES consecutive queries, in the registers of THREADS threads. A task is one level of one
// query, so no two threads add to the same entry of the sampling matrix.
template <int QUERIES, int THREADS>
struct QueryPoints {
  static constexpr int TASKS = divide_up(QUERIES * LEVELS, THREADS);  // of each thread
  const Sizes& sizes;
  const Map& map;
  const LevelLocations* all_locations;
  const LevelWeights* all_weights;
  int first_query;
  LevelLocations locations[TASKS];
  LevelWeights weights[TASKS];

  __device__ int get_row(int task) const { return (task * THREADS + threadIdx.x % THREADS) / LEVELS; }
  __device__ int get_level(int task) const { return (task * THREADS + threadIdx.x % THREADS) % LEVELS; }
  __device__ bool is_valid(int task) const {
    return get_row(task) < QUERIES && first_query + get_row(task) < sizes.queries;
  }
  __device__ Index get_global_index(int task) const {
    const Index query = map.sample * sizes.queries + first_query + get_row(task);
    return (query * sizes.heads + map.head) * LEVELS + get_level(task);
  }

  __device__ void load(int query) {
    first_query = query;
#pragma unroll
    for (int task = 0; task < TASKS; ++task)
      if (is_valid(task)) {
        locations[task] = all_locations[get_global_index(task)];
        weights[task] = all_weights[get_global_index(task)];
      }
  }

  // Adds the points to a zeroed part of the sampling matrix, which has `cell_count` columns from `first_cell`.
  __device__ void scatter(Stored* matrix, int stride, Offset first_cell, Offset cell_count) const {
#pragma unroll
    for (int task = 0; task < TASKS; ++task) {
      if (!is_valid(task)) continue;
      const Level level(sizes, get_level(task));
      Stored* row = matrix + get_row(task) * stride;
#pragma unroll
      for (int index = 0; index < POINTS; ++index) {
        const Point point(level, locations[task].coordinates[index], weights[task].values[index], 1);
        // The corners with a scale are distinct cells, so all may be read before any is written.
        float sums[CORNERS];
        bool is_added[CORNERS];
#pragma unroll
        for (int corner = 0; corner < CORNERS; ++corner) {
          const Offset column = point.get_offset(corner) - first_cell;  // wraps around below `first_cell`
          is_added[corner] = column < cell_count && point.get_scale(corner) != 0.f;
          sums[corner] = point.get_scale(corner) + (is_added[corner] ? widen(row[column]) : 0.f);
        }
#pragma unroll
        for (int corner = 0; corner < CORNERS; ++corner)
          if (is_added[corner]) row[point.get_offset(corner) - first_cell] = narrow(sums[corner]);
      }
    }
  }

  // Writes the gradients of the points, from the (QUERIES, cells) matrix G V'.
  __device__ void differentiate(const float* dots, int stride, LevelLocations* grad_locations,
                                LevelWeights* grad_weights) const {
#pragma unroll
    for (int task = 0; task < TASKS; ++task) {
      if (!is_valid(task)) continue;
      const Level level(sizes, get_level(task));
      const float* row = dots + get_row(task) * stride;
      LevelLocations grad_location;
      LevelWeights grad_weight;
#pragma unroll
      for (int index = 0; index < POINTS; ++index) {
        const Point point(level, locations[task].coordinates[index], weights[task].values[index], 1);
        float corner_dots[CORNERS];
#pragma unroll
        for (int corner = 0; corner < CORNERS; ++corner) corner_dots[corner] = row[point.get_offset(corner)];
        point.differentiate(corner_dots, &grad_weight.values[index], grad_location.coordinates[index]);
      }
      grad_locations[get_global_index(task)] = grad_location;
      grad_weights[get_global_index(task)] = grad_weight;
    }
  }
};

// THREADS threads zero `count` entries, a multiple of 8.
template <int THREADS>
__device__ inline void fill_zeros(Stored* matrix, int count) {
  struct alignas(16) Vector {
    unsigned words[4];
  };
  for (int index = threadIdx.x % THREADS; index < count / 8; index += THREADS) ((Vector*)matrix)[index] = {};
}

// Shared memory holds V, and for each warp 16 rows of A. Once V is loaded, the warps run independently.
extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP)
    forward(const Sizes sizes, const Stored* value, const LevelLocations* locations, const LevelWeights* weights,
            Stored* output) {
  const Map map(sizes);
  const int cells = pad_to_tiles(sizes.cells), stride = cells + ROW_PADDING;
  Stored* values = (Stored*)get_shared_memory();
  Stored* sampling = values + cells * VALUE_STRIDE + threadIdx.x / WARP * TILE * stride;
  const HeadMatrix<Stored> outputs = map.select(sizes, output, sizes.queries);

  map.select(sizes, value, sizes.cells).start_copy<PADDED_WIDTH>(values, 0, cells, 0);
  QueryPoints<TILE, WARP> points{sizes, map, locations, weights};
  points.load(map.get_first_query());
  finish_copies();
  for (int query = map.get_first_query(); query < sizes.queries; query += map.get_query_step()) {
    fill_zeros<WARP>(sampling, TILE * stride);
    __syncwarp();
    points.scatter(sampling, stride, 0, cells);
    __syncwarp();
    points.load(query + map.get_query_step());  // overlaps with the products
#pragma unroll
    for (int first_channel = 0; first_channel < PADDED_WIDTH; first_channel += SLICE_WIDTH) {
      Accumulator sums[SLICE_TILES];
#pragma unroll 2
      for (int cell = 0; cell < cells; cell += TILE) {
        const Tile left = load_tile(sampling + cell, stride);
        Tile right[SLICE_TILES] = {};
#pragma unroll
        for (int tile = 0; tile < SLICE_TILES; ++tile)
          if (const int channel = first_channel + tile * TILE; channel < PADDED_WIDTH)
            right[tile] = load_transposed_tile(values + cell * VALUE_STRIDE + channel, VALUE_STRIDE);
#pragma unroll
        for (int tile = 0; tile < SLICE_TILES; ++tile)
          if (first_channel + tile * TILE < PADDED_WIDTH) multiply_add(sums[tile], left, right[tile]);
      }
#pragma unroll
      for (int tile = 0; tile < SLICE_TILES; ++tile) outputs.write_tile(query, first_channel + tile * TILE, sums[tile]);
    }
    __syncwarp();
  }
}

// Shared memory holds V, and for each warp 16 rows of G V' in float32.
extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP)
    backward_points(const Sizes sizes, const Stored* value, const LevelLocations* locations,
                    const LevelWeights* weights, const Stored* grad_output, LevelLocations* grad_locations,
                    LevelWeights* grad_weights) {
  constexpr int WIDTH_TILES = PADDED_WIDTH / TILE;
  const Map map(sizes);
  const int cells = pad_to_tiles(sizes.cells), stride = cells + ROW_PADDING;
  Stored* values = (Stored*)get_shared_memory();
  float* dots = (float*)(values + cells * VALUE_STRIDE) + threadIdx.x / WARP * TILE * stride;
  const HeadMatrix<const Stored> gradients = map.select(sizes, grad_output, sizes.queries);
  Tile left[WIDTH_TILES];
  const auto read_gradients = [&](int query) {
#pragma unroll
    for (int tile = 0; tile < WIDTH_TILES; ++tile) left[tile] = gradients.read_tile(query, tile * TILE);
  };

  map.select(sizes, value, sizes.cells).start_copy<PADDED_WIDTH>(values, 0, cells, 0);
  read_gradients(map.get_first_query());
  finish_copies();
  QueryPoints<TILE, WARP> points{sizes, map, locations, weights};
  for (int query = map.get_first_query(); query < sizes.queries; query += map.get_query_step()) {
    points.load(query);  // overlaps with the products
#pragma unroll 2
    for (int cell = 0; cell < cells; cell += TILE) {
      Accumulator sum;
#pragma unroll
      for (int tile = 0; tile < WIDTH_TILES; ++tile)
        multiply_add(sum, left[tile], load_tile(values + cell * VALUE_STRIDE + tile * TILE, VALUE_STRIDE));
#pragma unroll
      for (int quadrant = 0; quadrant < 4; ++quadrant) {
        float* pair = dots + get_row(quadrant) * stride + cell + get_column(quadrant);
        *(FloatPair*)pair = {sum.pairs[quadrant][0], sum.pairs[quadrant][1]};
      }
    }
    read_gradients(query + map.get_query_step());  // overlaps with the gathering
    __syncwarp();
    points.differentiate(dots, stride, grad_locations, grad_weights);
    __syncwarp();
  }
}

// Each split accumulates one range of cells and one slice of channels in registers, over all queries. Shared memory
// holds a chunk of rows of G and of A.
extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP)
    backward_value(const Sizes sizes, const LevelLocations* locations, const LevelWeights* weights,
                   const Stored* grad_output, Stored* grad_value) {
  constexpr int THREADS = MAX_WARPS * WARP, BLOCK_CELLS = MAX_WARPS * WARP_CELLS, WARP_TILES = WARP_CELLS / TILE;
  constexpr int SLICES = divide_up(WIDTH, SLICE_WIDTH);
  const Map map(sizes);
  const int first_channel = map.split % SLICES * SLICE_WIDTH, first_cell = map.split / SLICES * BLOCK_CELLS;
  const int cells = min(pad_to_tiles(sizes.cells) - first_cell, BLOCK_CELLS), stride = cells + ROW_PADDING;
  const int warp_cell = threadIdx.x / WARP * WARP_CELLS;
  Stored* gradient_rows = (Stored*)get_shared_memory();
  Stored* sampling = gradient_rows + CHUNK_QUERIES * SLICE_STRIDE;
  const HeadMatrix<const Stored> gradients = map.select(sizes, grad_output, sizes.queries);

  Accumulator sums[WARP_TILES][SLICE_TILES];
  QueryPoints<CHUNK_QUERIES, THREADS> points{sizes, map, locations, weights};
  points.load(0);
  for (int query = 0; query < sizes.queries; query += CHUNK_QUERIES) {
    const int rows = min(pad_to_tiles(sizes.queries - query), CHUNK_QUERIES);
    gradients.start_copy<SLICE_WIDTH>(gradient_rows, query, rows, first_channel);
    fill_zeros<THREADS>(sampling, rows * stride);
    __syncthreads();
    points.scatter(sampling, stride, first_cell, cells);
    finish_copies();
    points.load(query + CHUNK_QUERIES);  // overlaps with the products
    for (int row = 0; row < rows && warp_cell < cells; row += TILE) {
      Tile right[SLICE_TILES];
#pragma unroll
      for (int tile = 0; tile < SLICE_TILES; ++tile)
        right[tile] = load_transposed_tile(gradient_rows + row * SLICE_STRIDE + tile * TILE, SLICE_STRIDE);
#pragma unroll
      for (int cell_tile = 0; cell_tile < WARP_TILES; ++cell_tile) {
        const int cell = warp_cell + cell_tile * TILE;
        if (cell >= cells) continue;
        const Tile left = load_transposed_tile(sampling + row * stride + cell, stride);
#pragma unroll
        for (int tile = 0; tile < SLICE_TILES; ++tile) multiply_add(sums[cell_tile][tile], left, right[tile]);
      }
    }
    __syncthreads();
  }

  const HeadMatrix<Stored> grad_values = map.select(sizes, grad_value, sizes.cells);
#pragma unroll
  for (int cell_tile = 0; cell_tile < WARP_TILES; ++cell_tile)
#pragma unroll
    for (int tile = 0; tile < SLICE_TILES; ++tile) {
      const int cell = first_cell + warp_cell + cell_tile * TILE;
      grad_values.write_tile(cell, first_channel + tile * TILE, sums[cell_tile][tile]);
    }
}
