// AMX tile instructions. They are assembly because GCC 12's intrinsics hide their memory accesses.
#pragma once

#include "cpu/simd/vector.hpp"

namespace cubemm::cpu {
namespace {

inline constexpr int kAmxRows = 16;
inline constexpr int kAmxRowBytes = 64;
inline constexpr int kAmxTileBytes = kAmxRows * kAmxRowBytes;

struct TileShape {
  int rows;
  int row_bytes = kAmxRowBytes;
};

/// Shapes the eight tile registers for its lifetime.
class TileScope {
 public:
  CUBEMM_INLINE explicit TileScope(const TileShape (&shapes)[8]) {
    struct alignas(64) {
      uint8_t palette = 1;
      uint8_t reserved[15]{};
      uint16_t row_bytes[16]{};
      uint8_t rows[16]{};
    } config;
    CUBEMM_UNROLL
    for (int tile = 0; tile < 8; ++tile) {
      config.row_bytes[tile] = static_cast<uint16_t>(shapes[tile].row_bytes);
      config.rows[tile] = static_cast<uint8_t>(shapes[tile].rows);
    }
    asm volatile("ldtilecfg %0" : : "m"(config));
  }
  CUBEMM_INLINE ~TileScope() { asm volatile("tilerelease"); }
  TileScope(const TileScope&) = delete;
  TileScope& operator=(const TileScope&) = delete;
};

template <int kTile>
CUBEMM_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
CUBEMM_INLINE void load_tile(const void* from, int64_t stride = kAmxRowBytes) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

/// For data that is not read again soon, and should not push other data out of L1.
template <int kTile>
CUBEMM_INLINE void stream_tile(const void* from, int64_t stride = kAmxRowBytes) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
CUBEMM_INLINE void store_tile(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

template <int kSum, int kA, int kB>
CUBEMM_INLINE void multiply_bf16_tiles() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSum), "i"(kA), "i"(kB));
}

}  // namespace
}  // namespace cubemm::cpu
