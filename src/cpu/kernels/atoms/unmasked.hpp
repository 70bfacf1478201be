// Partial vectors without masked loads and stores.
#pragma once

#include "cpu/kernels/vector.hpp"

namespace cubemm::cpu {
namespace {

/// Up to eight bytes, from loads that overlap.
CUBEMM_INLINE uint64_t load_few(const uint8_t* from, int64_t bytes) {
  if (bytes <= 0) return 0;
  if (bytes >= 8) return load<uint64_t>(from);
  if (bytes >= 4) {
    return load<uint32_t>(from) | uint64_t{load<uint32_t>(from + bytes - 4)} << 8 * (bytes - 4);
  }
  return from[0] | from[bytes / 2] << 8 * (bytes / 2) | from[bytes - 1] << 8 * (bytes - 1);
}

/// In registers: a vector that is put together in memory must wait for its stores to finish.
[[gnu::noinline]] inline U32 load_part(const uint8_t* from, int64_t bytes) {
  using U64 [[gnu::vector_size(kVectorBytes)]] = uint64_t;
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) CUBEMM_LAMBDA {
    return as<U32>(U64{load_few(from + 8L * kLane, bytes - 8L * kLane)...});
  }(std::make_integer_sequence<int, kLanes / 2>{});
}

CUBEMM_INLINE U32 load_first(const void* from, int64_t bytes) {
  return bytes == kVectorBytes ? load<U32>(from)
                               : load_part(static_cast<const uint8_t*>(from), bytes);
}

CUBEMM_INLINE void store_first(void* to, U32 x, int64_t bytes) { std::memcpy(to, &x, bytes); }

}  // namespace
}  // namespace cubemm::cpu
