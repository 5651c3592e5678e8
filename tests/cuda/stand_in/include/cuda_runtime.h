// Shadows NVIDIA's header: the part of the runtime API that the backend uses, with its numbers.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <type_traits>
#include <vector>

#include "stand_in/language.h"

// NOLINTBEGIN(readability-identifier-naming,performance-enum-size)
#define CUDART_VERSION 13000

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInitializationError = 3,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorSymbolNotFound = 500,
  cudaErrorLaunchFailure = 719,
  cudaErrorUnknown = 999,
};

enum cudaMemcpyKind {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3,
};

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };

inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaEnableDefault = 0;

using cudaStream_t = struct CUstream_st*;

struct cudaDeviceProp {
  char name[256];
  std::size_t totalGlobalMem;
  std::size_t sharedMemPerBlock;
  std::size_t sharedMemPerBlockOptin;
  int major;
  int minor;
  int multiProcessorCount;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  struct cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaRuntimeGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
// Knows cuCtxGetCurrent and cuCtxSetCurrent.
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long flags);

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
cudaError_t cudaMalloc(void** pointer, std::size_t size);
cudaError_t cudaMallocHost(void** pointer, std::size_t size);
cudaError_t cudaFree(void* pointer);
cudaError_t cudaFreeHost(void* pointer);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* target, int value, std::size_t size, cudaStream_t stream);

cudaError_t cudaGetLastError();
const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value);

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute,
                                 int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

namespace kvfork::stand_in {

// `words` are those of the kernel's arguments that could be pointers.
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::span<const void* const> words, std::function<void()> thread);

template <typename T>
void collect_words([[maybe_unused]] T argument, [[maybe_unused]] std::vector<const void*>& words) {
#if __has_builtin(__builtin_clear_padding)  // Padding could hold a stale pointer.
  if constexpr (alignof(T) >= alignof(void*)) {
    __builtin_clear_padding(&argument);
    const std::size_t first = words.size();
    words.resize(first + sizeof(T) / sizeof(void*));
    std::memcpy(static_cast<void*>(&words[first]), static_cast<const void*>(&argument), sizeof(T));
  }
#endif
}

}  // namespace kvfork::stand_in

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "Arguments travel as bytes");
  return [&](Parameters... copies) {
    auto thread = [=] { kernel(copies...); };
    static_assert(sizeof(thread) - sizeof(kernel) <= 4096, "A kernel's parameters take up to 4 KB");
    std::vector<const void*> words;
    (kvfork::stand_in::collect_words(copies, words), ...);
    return kvfork::stand_in::launch(*config, reinterpret_cast<const void*>(kernel), words, thread);
  }(std::forward<Arguments>(arguments)...);
}
// NOLINTEND(readability-identifier-naming,performance-enum-size)
