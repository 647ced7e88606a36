// Multi-scale deformable attention in 2D and 3D, by gathering the cells around each sampling point.
//
// Besides the macros of common.cu, the compiler is given:
//   LANES  threads that serve one (query, head); a power of two up to 32
//   BLOCK  threads in a block
//
// Locations, weights and all gradients but that of the output are float32.

#include "common.cu"

constexpr int PACKS = WIDTH / PACK;
constexpr int PACKS_PER_LANE = (PACKS + LANES - 1) / LANES;  // packs that one lane handles
constexpr int SAMPLES = LEVELS * POINTS;

// A block serves neighbouring queries of one head, which read the same cells and so reuse the cache.
// Threads past the end repeat the last item and write nothing, so that whole warps reach every barrier.
struct Item {
  Index index, first_pack;
  int lane;
  bool is_valid;

  __device__ Item(const Sizes& sizes) {
    const Index global_index = (Index)blockIdx.x * (BLOCK / LANES) + threadIdx.x / LANES;
    lane = threadIdx.x % LANES;
    is_valid = global_index < sizes.items;
    const Offset item = is_valid ? global_index : sizes.items - 1, queries = sizes.queries, heads = sizes.heads;
    const Offset query = item % queries, head = item / queries % heads;
    const Index sample = item / queries / heads;
    index = (sample * queries + query) * heads + head;
    first_pack = (sample * sizes.cells * heads + head) * PACKS;
  }
};

// What the lanes of an item need of one point.
struct alignas(16) Corners {
  Offset row[CORNERS];
  float scale[CORNERS];
};

// Each lane computes one point, for all lanes of its item. A point past the last has a weight of 0.
__device__ inline Point load_point(const Sizes& sizes, const float* locations, const float* weights, Index item,
                                   int point_index) {
  const bool is_valid = point_index < SAMPLES;
  const Index sample = item * SAMPLES + (is_valid ? point_index : 0);
  const Level level(sizes, is_valid ? point_index / POINTS : 0);
  return Point(level, locations + sample * DIMS, is_valid ? weights[sample] : 0.f, sizes.heads * PACKS);
}

// Returns the corners of all lanes of this thread's item.
__device__ inline const Corners* exchange_corners(const Point& point, int lane) {
  __shared__ Corners all[BLOCK];
  Corners corners;
#pragma unroll
  for (int corner = 0; corner < CORNERS; ++corner) {
    corners.row[corner] = point.get_offset(corner);
    corners.scale[corner] = point.get_scale(corner);
  }
  __syncwarp();  // the last round has been read
  all[threadIdx.x] = corners;
  __syncwarp();
  return all + (threadIdx.x - lane);
}

__device__ inline float sum_over_lanes(float x) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(0xffffffffu, x, distance);
  return x;
}

__device__ inline void add_scaled(float* target, const float* source, float scale) {
#if __CUDA_ARCH__ >= 900 && PACK % 4 == 0
#pragma unroll
  for (int c = 0; c < PACK; c += 4)
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(target + c)),
                 "f"(scale * source[c]), "f"(scale * source[c + 1]), "f"(scale * source[c + 2]),
                 "f"(scale * source[c + 3])
                 : "memory");
#else
#pragma unroll
  for (int c = 0; c < PACK; ++c) atomicAdd(target + c, scale * source[c]);
#endif
}

extern "C" __global__ void forward(const Sizes sizes, const Pack* __restrict__ value,
                                   const float* __restrict__ locations, const float* __restrict__ weights,
                                   Pack* __restrict__ output) {
  const Item item(sizes);
  value += item.first_pack + item.lane;
  float sum[PACKS_PER_LANE][PACK] = {};
  for (int first = 0; first < SAMPLES; first += LANES) {
    const Point lane_point = load_point(sizes, locations, weights, item.index, first + item.lane);
    const Corners* points = exchange_corners(lane_point, item.lane);
#pragma unroll 4
    for (int p = 0; p < LANES && first + p < SAMPLES; ++p) {
      const Corners point = points[p];
#pragma unroll
      for (int corner = 0; corner < CORNERS; ++corner)
#pragma unroll
        for (int pass = 0; pass < PACKS_PER_LANE; ++pass) {
          if (pass * LANES + item.lane >= PACKS) continue;
          const Pack loaded = value[point.row[corner] + pass * LANES];
#pragma unroll
          for (int c = 0; c < PACK; ++c) sum[pass][c] += point.scale[corner] * widen(loaded.channel[c]);
        }
    }
  }
  if (!item.is_valid) return;
#pragma unroll
  for (int pass = 0; pass < PACKS_PER_LANE; ++pass) {
    const int pack = pass * LANES + item.lane;
    if (pack >= PACKS) continue;
    Pack result;
#pragma unroll
    for (int c = 0; c < PACK; ++c) result.channel[c] = narrow(sum[pass][c]);
    output[item.index * PACKS + pack] = result;
  }
}

// `grad_value` must arrive zeroed.
extern "C" __global__ void backward(const Sizes sizes, const Pack* __restrict__ value,
                                    const float* __restrict__ locations, const float* __restrict__ weights,
                                    const Pack* __restrict__ grad_output, float* __restrict__ grad_value,
                                    float* __restrict__ grad_locations, float* __restrict__ grad_weights) {
  const Item item(sizes);
  float grad_channels[PACKS_PER_LANE][PACK] = {};
#pragma unroll
  for (int pass = 0; pass < PACKS_PER_LANE; ++pass) {
    const int pack = pass * LANES + item.lane;
    if (pack >= PACKS) continue;
    const Pack loaded = grad_output[item.index * PACKS + pack];
#pragma unroll
    for (int c = 0; c < PACK; ++c) grad_channels[pass][c] = widen(loaded.channel[c]);
  }
  value += item.first_pack + item.lane;
  grad_value += (item.first_pack + item.lane) * PACK;
  for (int first = 0; first < SAMPLES; first += LANES) {
    const Point lane_point = load_point(sizes, locations, weights, item.index, first + item.lane);
    const Corners* points = exchange_corners(lane_point, item.lane);
    float point_dots[CORNERS] = {};
    for (int p = 0; p < LANES && first + p < SAMPLES; ++p) {
      const Corners point = points[p];
      float dots[CORNERS] = {};
#pragma unroll
      for (int corner = 0; corner < CORNERS; ++corner)
#pragma unroll
        for (int pass = 0; pass < PACKS_PER_LANE; ++pass) {
          if (pass * LANES + item.lane >= PACKS) continue;
          const Pack loaded = value[point.row[corner] + pass * LANES];
#pragma unroll
          for (int c = 0; c < PACK; ++c) dots[corner] += grad_channels[pass][c] * widen(loaded.channel[c]);
        }
#pragma unroll
      for (int corner = 0; corner < CORNERS; ++corner) {
#pragma unroll
        for (int pass = 0; pass < PACKS_PER_LANE; ++pass)
          if (item.is_valid && point.scale[corner] != 0.f && pass * LANES + item.lane < PACKS)
            add_scaled(grad_value + (Index)(point.row[corner] + pass * LANES) * PACK, grad_channels[pass],
                       point.scale[corner]);
        const float dot = sum_over_lanes(dots[corner]);
        if (p == item.lane) point_dots[corner] = dot;
      }
    }
    if (!item.is_valid || first + item.lane >= SAMPLES) continue;
    const Index sample = item.index * SAMPLES + first + item.lane;
    lane_point.differentiate(point_dots, grad_weights + sample, grad_locations + sample * DIMS);
  }
}
