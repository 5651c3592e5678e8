// The stand-in's own tests: its layouts match an independent statement of them, and each of its
// checks fires. They need AddressSanitizer and UndefinedBehaviorSanitizer.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <vector>

#include "backend/cuda/kernels/ptx.cuh"
#include "stand_in/controls.h"

namespace kvfork::stand_in {
namespace {

namespace ptx = cuda::ptx;

template <typename Body>
__global__ void kernel(Body body) {
  body(static_cast<int>(threadIdx.x));
}

template <int kThreads>
__global__ void __launch_bounds__(kThreads, 2) bounded_kernel() {}

template <typename T>
T* shared() {
  return reinterpret_cast<T*>(ptx::shared_memory());
}

class StandIn : public testing::Test {
 protected:
  static constexpr int kFloats = 256;

  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");  // A forked child cannot use CUDA.
    configure({.cards = {Card{}, Card{}}});
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    ASSERT_EQ(cudaMalloc(reinterpret_cast<void**>(&card), kFloats * 4), cudaSuccess);
    ASSERT_EQ(cudaMallocHost(reinterpret_cast<void**>(&pinned), kFloats * 4), cudaSuccess);
  }

  void TearDown() override {
    cudaFree(card);
    cudaFreeHost(pinned);
    cudaStreamDestroy(stream);
    EXPECT_EQ(holdings(), Holdings{});
  }

  cudaError_t launch(void (*empty)(), dim3 grid, dim3 block, std::size_t shared_bytes = 0) {
    const cudaLaunchConfig_t config{grid, block, shared_bytes, stream};
    return cudaLaunchKernelEx(&config, empty);
  }

  // One block, with 1 KB of shared memory.
  template <typename Body>
  void run(unsigned threads, Body body) {
    const cudaLaunchConfig_t config{1, threads, 1024, stream};
    ASSERT_EQ(cudaLaunchKernelEx(&config, kernel<Body>, body), cudaSuccess);
    ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  }

  cudaStream_t stream = nullptr;
  float* card = nullptr;
  float* pinned = nullptr;
};

std::uint32_t pack(float low, float high) {
  return __float_as_uint(low) >> 16 | __float_as_uint(high);
}

// The stand-in follows the PTX manual's formulas. The tests state the same layouts as CUTLASS does,
// with a stride for each bit of a lane's number and of a value's.
template <std::size_t kValueBits>
int offset(int lane, int stride_in_group, int group_stride, int value,
           const int (&value_strides)[kValueBits]) {
  int sum = lane % 4 * stride_in_group + lane / 4 * group_stride;
  for (std::size_t bit = 0; bit < kValueBits; ++bit) sum += (value >> bit & 1) * value_strides[bit];
  return sum;
}

TEST_F(StandIn, MultipliesFragmentsInTheDocumentedLayout) {
  // A is [k][m], B is [k][n] and C is [n][m].
  static constexpr auto kA = [](int at) { return static_cast<float>(at * 37 % 251 - 125); };
  static constexpr auto kB = [](int at) { return static_cast<float>(at * 53 % 127 - 63); };
  run(32, [out = pinned](int lane) {
    const auto a_at = [&](int i) { return kA(offset(lane, 32, 1, i, {16, 8, 128})); };
    const auto b_at = [&](int i) { return kB(offset(lane, 16, 1, i, {8, 64})); };
    std::uint32_t a[4];
    float c[4];
    for (int i = 0; i < 4; ++i) {
      a[i] = pack(a_at(2 * i), a_at(2 * i + 1));
      c[i] = static_cast<float>(offset(lane, 32, 1, i, {16, 8}));
    }
    ptx::multiply_add(c, a, pack(b_at(0), b_at(1)), pack(b_at(2), b_at(3)));
    for (int i = 0; i < 4; ++i) out[offset(lane, 32, 1, i, {16, 8})] = c[i];
  });
  for (int at = 0; at < 128; ++at) {
    auto expected = static_cast<float>(at);
    for (int k = 0; k < 16; ++k) expected += kA(16 * k + at % 16) * kB(8 * k + at / 16);
    EXPECT_EQ(pinned[at], expected) << at;
  }
}

TEST_F(StandIn, CutsTheSumsOfAProductRatherThanRoundThem) {
  const auto add_sixteen_times = [this](float start, float term) {
    run(32, [=, out = pinned](int) {
      float c[4] = {start};
      const std::uint32_t terms = pack(term, term);
      ptx::multiply_add(c, {terms, terms, terms, terms}, pack(1, 1), pack(1, 1));
      *out = c[0];
    });
    return *pinned;
  };
  EXPECT_EQ(add_sixteen_times(1, 0x1p-25F), 1);
  EXPECT_EQ(add_sixteen_times(1, 0x1p-24F), 1 + 0x1p-20F);
  EXPECT_EQ(add_sixteen_times(0x1.fffffep0F, 1), 0x1.1ffffep4F);
  EXPECT_EQ(add_sixteen_times(-0x1.234566p-120F, 0), -0x1.234566p-120F);
  EXPECT_EQ(add_sixteen_times(0, INFINITY), INFINITY);
  EXPECT_TRUE(std::isnan(add_sixteen_times(NAN, 1)));
}

TEST_F(StandIn, LoadsMatricesInTheDocumentedLayout) {
  run(32, [](int lane) {
    std::uint16_t* row = shared<std::uint16_t>() + 16 * (31 - lane);
    for (int i = 0; i < 8; ++i) row[i] = 8 * lane + i;
    __syncthreads();
    std::uint32_t plain[4];
    std::uint32_t transposed[4];
    ptx::load_matrices(plain, row);
    ptx::load_matrices_transposed(transposed, row);
    for (int i = 0; i < 8; ++i) {
      const auto half = [i](const std::uint32_t* pairs) {
        return static_cast<int>(pairs[i / 2] >> 16 * (i % 2) & 0xFFFF);
      };
      EXPECT_EQ(half(plain), offset(lane, 2, 8, i, {1, 64, 128}));
      EXPECT_EQ(half(transposed), offset(lane, 16, 1, i, {8, 64, 128}));
    }
  });
}

TEST_F(StandIn, ExchangesValuesBetweenThreads) {
  run(64, [](int thread) {
    EXPECT_EQ(__shfl_xor_sync(~0U, thread, 5), thread ^ 5);
    EXPECT_EQ(__shfl_sync(~0U, thread + 0.1, 35), (thread & 32) + 3.1);
    EXPECT_TRUE(__syncthreads_or(thread == 40));
    EXPECT_FALSE(__syncthreads_or(false));
  });
}

TEST_F(StandIn, AMissingBarrierShows) {
  std::set<bool> stale;
  for (int trial = 0; trial < 16; ++trial) {
    run(64, [out = pinned](int thread) {
      shared<float>()[thread] = 1;
      if (thread == 0) *out = shared<float>()[32];
    });
    stale.insert(std::isnan(*pinned));
  }
  EXPECT_EQ(stale.size(), 2);
}

TEST_F(StandIn, AsynchronousCopiesLandOnlyWhenWaitedFor) {
  run(1, [source = card](int) {
    auto* target = shared<float>();
    EXPECT_TRUE(std::isnan(source[0]));
    source[0] = target[0] = target[4] = 7;
    ptx::copy_async(target, source, false);
    ptx::commit_copies();
    ptx::copy_async(target + 4, nullptr, true);
    ptx::wait_for_copies<1>();
    EXPECT_TRUE(std::isnan(target[0]));
    ptx::commit_copies();
    ptx::wait_for_copies<1>();
    EXPECT_EQ(target[0], 7);
    EXPECT_TRUE(std::isnan(target[4]));
    ptx::wait_for_copies<0>();
    EXPECT_EQ(target[4], 0);
  });
}

TEST_F(StandIn, StreamsRunOnlyWhenWaitedFor) {
  pinned[0] = pinned[1] = 1;
  cudaMemcpyAsync(card, pinned, 4, cudaMemcpyHostToDevice, stream);
  cudaMemcpyAsync(pinned + 1, card, 4, cudaMemcpyDeviceToHost, stream);
  pinned[0] = 2;
  EXPECT_EQ(pinned[1], 1);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(pinned[1], 2);
  EXPECT_EQ(take_counts().synchronisations, 1);
}

TEST_F(StandIn, RefusesLaunchesBeyondTheLimits) {
  const auto unbounded = +[] {};
  EXPECT_EQ(launch(unbounded, 1, 1024, 48 << 10), cudaSuccess);
  EXPECT_NE(launch(unbounded, 1, {32, 33}), cudaSuccess);
  EXPECT_NE(launch(unbounded, 0, 32), cudaSuccess);
  EXPECT_NE(launch(unbounded, {1, 65536}, 32), cudaSuccess);
  EXPECT_EQ(launch(bounded_kernel<96>, 1, 96), cudaSuccess);
#ifndef __clang__
  EXPECT_NE(launch(bounded_kernel<96>, 1, 97), cudaSuccess);
#endif

  EXPECT_NE(launch(unbounded, 1, 32, (48 << 10) + 1), cudaSuccess);
  constexpr auto kShared = cudaFuncAttributeMaxDynamicSharedMemorySize;
  EXPECT_NE(cudaFuncSetAttribute(unbounded, kShared, 100 << 10), cudaSuccess);
  EXPECT_EQ(cudaFuncSetAttribute(unbounded, kShared, 99 << 10), cudaSuccess);
  EXPECT_EQ(launch(unbounded, 1, 32, 99 << 10), cudaSuccess);

  cudaSetDevice(1);
  EXPECT_EQ(launch(unbounded, 1, 32), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(StandIn, ReportsDivergence) {
  const auto barrier_of_one_warp = [](int thread) {
    if (thread < 32) __syncthreads();
  };
  const auto shuffle_of_half_a_warp = [](int thread) {
    if (thread < 16) __shfl_sync(~0U, thread, 0);
    __syncthreads();
  };
  EXPECT_DEATH(run(64, barrier_of_one_warp), "diverged");
  EXPECT_DEATH(run(32, shuffle_of_half_a_warp), "diverged");
  EXPECT_DEATH(run(48, [](int thread) { __shfl_sync(~0U, thread, 0); }), "fewer than 32");
}

TEST_F(StandIn, ReportsBadAddresses) {
  const auto copy = [this](int target, const float* source) {
    run(1, [=](int) { ptx::copy_async(shared<float>() + target, source, false); });
  };
  EXPECT_DEATH(copy(2, card), "target of cp.async is not aligned");
  EXPECT_DEATH(copy(256, card), "outside shared memory");
  EXPECT_DEATH(copy(0, card + 1), "source of cp.async is not aligned");
  EXPECT_DEATH(copy(0, card + kFloats), "outside the card's memory");

  EXPECT_DEATH(run(1, [at = card](int) { at[kFloats] = 0; }), "heap-buffer-overflow");
  EXPECT_DEATH(run(1, [](int) { shared<float>()[256] = 0; }), "heap-buffer-overflow");
  EXPECT_DEATH(run(1, [at = card + 1](int) { *shared<uint4>() = *reinterpret_cast<uint4*>(at); }),
               "misaligned");
}

TEST_F(StandIn, KeepsTheHostAndEachCardToTheirOwnMemory) {
  EXPECT_DEATH(*card = 0, "use-after-poison");
#ifndef __clang__
  std::vector<float> pageable(4);
  EXPECT_DEATH(run(1, [at = pageable.data()](int) { *at = 0; }), "pageable");
#endif

  cudaSetDevice(1);
  cudaStreamDestroy(stream);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  EXPECT_DEATH(run(1, [at = card](int) { *at = 0; }), "use-after-poison");
  EXPECT_DEATH(cudaMemsetAsync(card, 0, 4, stream), "stream's card");
}

}  // namespace
}  // namespace kvfork::stand_in
