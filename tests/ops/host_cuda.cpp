// Runs the CUDA file SOURCE on the host. Each thread of a block is a fiber. A warp runs until it waits for the block, so
// that warps drift as far apart as the kernel's barriers allow.
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(...)

using std::min;

static struct {
  unsigned x;
} gridDim, blockIdx, blockDim, threadIdx;

namespace host {
constexpr unsigned WARP = 32, STACK_BYTES = 1 << 16, GUARD_BYTES = 1 << 16;
constexpr char POISON = -1;  // NaN in every floating-point type

struct Barrier {
  unsigned arrivals = 0, generation = 0;
};
struct Copy {
  void* target;
  const void* source;
  int bytes;
};
struct Thread {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(STACK_BYTES);
  bool is_finished;
  std::vector<Copy> pending_copies;
  // What the other lanes read in a warp-wide instruction.
  float shuffled;
  const unsigned short* row;
  unsigned a[4], b[2];
};

static std::vector<Thread> threads;
static std::vector<Barrier> warp_barriers;
static Barrier block_barrier;
static ucontext_t scheduler;
static std::vector<char> shared_memory;  // followed by GUARD_BYTES
static unsigned shared_bytes, event_count;
static const char* error;

static Thread& get_thread() { return threads[threadIdx.x]; }
static Thread& get_lane(unsigned lane) { return threads[threadIdx.x / WARP * WARP + lane]; }

static void wait(Barrier& barrier, unsigned thread_count) {
  ++event_count;
  const unsigned generation = barrier.generation;
  if (++barrier.arrivals == thread_count) barrier = {0, generation + 1};
  while (barrier.generation == generation) swapcontext(&get_thread().context, &scheduler);
}

static bool is_valid_shared_access(const void* pointer, unsigned bytes) {
  const auto offset = (const char*)pointer - shared_memory.data();
  const bool is_valid = offset >= 0 && offset + bytes <= shared_bytes && offset % bytes == 0;
  if (!is_valid) error = "a shared address is out of bounds or misaligned";
  return is_valid;
}
}  // namespace host

static void __syncwarp() { host::wait(host::warp_barriers[threadIdx.x / host::WARP], host::WARP); }
static void __syncthreads() { host::wait(host::block_barrier, blockDim.x); }
static void atomicAdd(float* target, float x) { *target += x; }
static float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
static unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
#if FORMAT == 1
static float widen(unsigned short x) { return std::bit_cast<_Float16>(x); }
static unsigned short narrow(float x) { return std::bit_cast<unsigned short>((_Float16)x); }
static float read_operand(unsigned pair, int index) { return widen(pair >> 16 * index); }
#else
static float read_operand(unsigned pair, int index) { return __uint_as_float(pair >> 16 * index << 16); }
#endif

static float __shfl_xor_sync(unsigned, float x, int distance) {
  host::get_thread().shuffled = x;
  __syncwarp();
  x = host::get_lane(threadIdx.x % host::WARP ^ distance).shuffled;
  __syncwarp();
  return x;
}

static char* get_shared_memory() { return host::shared_memory.data(); }

// The copy is deferred until the thread waits for it.
template <int BYTES>
static void ptx_cp_async(void* target, const void* source) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
  if ((std::uintptr_t)source % BYTES) host::error = "a global address is misaligned";
  if (host::is_valid_shared_access(target, BYTES)) host::get_thread().pending_copies.push_back({target, source, BYTES});
}

static void ptx_cp_async_wait_all() {
  for (const auto& copy : host::get_thread().pending_copies) std::memcpy(copy.target, copy.source, copy.bytes);
  host::get_thread().pending_copies.clear();
}

// The register layouts below are those of the PTX manual for ldmatrix and for mma.m16n8k16 with 16-bit operands.
static void ptx_ldmatrix(unsigned (&result)[4], const void* row, bool is_transposed = false) {
  host::get_thread().row = (const unsigned short*)(host::is_valid_shared_access(row, 16) ? row : get_shared_memory());
  __syncwarp();
  const unsigned group = threadIdx.x % host::WARP / 4, member = threadIdx.x % 4;
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto read = [&](unsigned index) -> unsigned {
      if (is_transposed) return host::get_lane(8 * matrix + 2 * member + index).row[group];
      return host::get_lane(8 * matrix + group).row[2 * member + index];
    };
    result[matrix] = read(0) | read(1) << 16;
  }
  __syncwarp();
}

static void ptx_ldmatrix_trans(unsigned (&result)[4], const void* row) { ptx_ldmatrix(result, row, true); }

static void ptx_mma(float (&top)[2], float (&bottom)[2], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  std::copy_n(a, 4, host::get_thread().a);
  host::get_thread().b[0] = b0;
  host::get_thread().b[1] = b1;
  __syncwarp();
  const unsigned group = threadIdx.x % host::WARP / 4, member = threadIdx.x % 4;
  for (unsigned k = 0; k < 16; ++k) {
    const unsigned* a_registers = host::get_lane(4 * group + k % 8 / 2).a + k / 8 * 2;
    for (unsigned index = 0; index < 2; ++index) {
      const unsigned column = 2 * member + index;
      const float b = read_operand(host::get_lane(4 * column + k % 8 / 2).b[k / 8], k % 2);
      top[index] += read_operand(a_registers[0], k % 2) * b;
      bottom[index] += read_operand(a_registers[1], k % 2) * b;
    }
  }
  __syncwarp();
}

#include SOURCE

namespace host {
// Every kernel takes `Sizes` and then at most this many pointers. It ignores any further ones.
constexpr int MAX_POINTERS = 7;
static void (*kernel)(Sizes, void*, void*, void*, void*, void*, void*, void*);
static Sizes sizes;
static void* pointers[MAX_POINTERS];

static void run_thread() {
  kernel(sizes, pointers[0], pointers[1], pointers[2], pointers[3], pointers[4], pointers[5], pointers[6]);
  get_thread().is_finished = true;
  ++event_count;
}

static void run_warp_until_blocked(unsigned warp) {
  for (unsigned previous_count = ~event_count; previous_count != event_count;) {
    previous_count = event_count;
    for (threadIdx.x = warp * WARP; threadIdx.x < (warp + 1) * WARP; ++threadIdx.x)
      if (!get_thread().is_finished) swapcontext(&scheduler, &get_thread().context);
  }
}

static void run_block() {
  shared_memory.assign(shared_bytes + GUARD_BYTES, POISON);
  warp_barriers.assign(blockDim.x / WARP, {});
  block_barrier = {};
  for (Thread& thread : threads) {
    getcontext(&thread.context);
    thread.context.uc_stack = {.ss_sp = thread.stack.data(), .ss_size = STACK_BYTES};
    thread.context.uc_link = &scheduler;
    makecontext(&thread.context, run_thread, 0);
    thread.is_finished = false;
  }
  for (unsigned previous_count = ~event_count; previous_count != event_count;) {
    previous_count = event_count;
    for (unsigned warp = 0; warp < blockDim.x / WARP; ++warp) run_warp_until_blocked(warp);
  }
  if (!std::ranges::all_of(threads, &Thread::is_finished)) error = "a barrier is not reached by all threads";
  if (std::count(shared_memory.begin() + shared_bytes, shared_memory.end(), POISON) != GUARD_BYTES)
    error = "shared memory is written out of bounds";
}
}  // namespace host

// `arguments` is what cuLaunchKernel gets: the address of each parameter. Returns an error message, or null.
extern "C" const char* launch(decltype(host::kernel) kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
                              void** arguments, int argument_count) {
  host::kernel = kernel;
  host::sizes = *(Sizes*)arguments[0];
  for (int index = 1; index < argument_count; ++index) host::pointers[index - 1] = *(void**)arguments[index];
  host::shared_bytes = shared_bytes;
  host::threads.resize(threads);
  host::error = nullptr;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks && !host::error; ++blockIdx.x) host::run_block();
  return host::error;
}
