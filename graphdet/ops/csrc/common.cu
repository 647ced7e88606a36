// Types and interpolation that the deformable attention kernels include. It needs no header of the CUDA toolkit.
//
// The compiler is given:
//   DIMS, LEVELS, POINTS, WIDTH  sizes; WIDTH is the number of channels of a head
//   FORMAT                       how values are stored: 0 float32, 1 float16, 2 bfloat16
//   PACK                         channels moved by one load; divides WIDTH
//   HUGE_SAMPLE                  1 if one sample's values, or the (query, head) pairs, are too many for 32 bits

typedef long long Index;
#if HUGE_SAMPLE
typedef Index Offset;
#else
typedef unsigned Offset;  // within one sample; half the work of 64 bits
#endif

#if FORMAT == 0
typedef float Stored;
__device__ inline float widen(Stored x) { return x; }
__device__ inline Stored narrow(float x) { return x; }
#elif FORMAT == 1
typedef unsigned short Stored;
#ifdef __CUDACC__  // a host build brings its own conversions
__device__ inline float widen(Stored x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
}
__device__ inline Stored narrow(float x) {
  Stored half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}
#endif
#else
// Bit arithmetic, because GPUs before Ampere have no bfloat16 instructions.
typedef unsigned short Stored;
__device__ inline float widen(Stored x) { return __uint_as_float((unsigned)x << 16); }
__device__ inline Stored narrow(float x) {
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to nearest, ties to even
}
#endif

struct alignas(sizeof(Stored) * PACK) Pack {
  Stored channel[PACK];
};

// Passed by value, so that another image size needs no new compilation. All fields are 8 bytes wide.
struct Sizes {
  Index items;  // batch * queries * heads
  Index queries, heads, cells;
  Index level_start[LEVELS];
  Index level_size[LEVELS][DIMS];  // (x, y, z)
};

constexpr int CORNERS = 1 << DIMS;

struct Level {
  Offset start = 0;
  int extents[DIMS] = {};

  __device__ Level(const Sizes& sizes, int level) {
    // An index known only at run time would move `sizes` to local memory.
#pragma unroll
    for (int candidate = 0; candidate < LEVELS; ++candidate)
      if (candidate == level) {
        start = sizes.level_start[candidate];
#pragma unroll
        for (int axis = 0; axis < DIMS; ++axis) extents[axis] = sizes.level_size[candidate][axis];
      }
  }
};

// The cells around one sampling point. A corner outside the level has a weight of 0 and an offset inside the level.
struct Point {
  Offset start, steps[DIMS][2];
  float fractions[DIMS][2], slopes[DIMS][2], weight;

  // `stride` is the distance between the offsets of consecutive cells.
  __device__ Point(const Level& level, const float* coordinates, float point_weight, Offset stride)
      : start(level.start * stride), weight(point_weight) {
#pragma unroll
    for (int axis = 0; axis < DIMS; ++axis) {
      const int extent = level.extents[axis];
      const float location = coordinates[axis];
      if (location != location) weight = location;
      // Clamping keeps the conversion to int defined, and leaves far points outside the map.
      const float position = fminf(fmaxf(location * extent - 0.5f, -2.f), extent + 1.f), lower = floorf(position);
#pragma unroll
      for (int upper = 0; upper < 2; ++upper) {
        const int cell = (int)lower + upper;
        const bool inside = cell >= 0 && cell < extent;
        steps[axis][upper] = inside ? cell * stride : 0;
        fractions[axis][upper] = !inside ? 0.f : upper ? position - lower : 1.f - (position - lower);
        slopes[axis][upper] = !inside ? 0.f : upper ? extent : -extent;
      }
      stride *= extent;
    }
  }

  // A corner's interpolation weight, or its derivative by the location along axis `derived`.
  __device__ float get_interpolation_weight(int corner, int derived = -1) const {
    float product = 1.f;
#pragma unroll
    for (int axis = 0; axis < DIMS; ++axis) product *= (axis == derived ? slopes : fractions)[axis][corner >> axis & 1];
    return product;
  }

  __device__ Offset get_offset(int corner) const {
    Offset offset = start;
#pragma unroll
    for (int axis = 0; axis < DIMS; ++axis) offset += steps[axis][corner >> axis & 1];
    return offset;
  }

  // The factor of a corner's value in the output.
  __device__ float get_scale(int corner) const { return weight * get_interpolation_weight(corner); }

  // Writes the gradients of the weight and location, from each corner's dot product with the output's gradient.
  __device__ void differentiate(const float (&dots)[CORNERS], float* grad_weight, float* grad_location) const {
#pragma unroll
    for (int derived = -1; derived < DIMS; ++derived) {
      float total = 0.f;
#pragma unroll
      for (int corner = 0; corner < CORNERS; ++corner)
        total += dots[corner] * get_interpolation_weight(corner, derived);
      if (derived < 0) *grad_weight = total;
      else grad_location[derived] = weight * total;
    }
  }
};
