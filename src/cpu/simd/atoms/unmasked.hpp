// Partial vectors without masked loads and stores.
#pragma once

#include "cpu/simd/vector.hpp"

namespace cubemm::cpu {
namespace {

CUBEMM_INLINE U32 load_first(const void* from, int64_t bytes) {
  if (bytes == kVectorBytes) return load<U32>(from);
  U32 x{};
  std::memcpy(&x, from, bytes);
  return x;
}

CUBEMM_INLINE void store_first(void* to, U32 x, int64_t bytes) { std::memcpy(to, &x, bytes); }

}  // namespace
}  // namespace cubemm::cpu
