// The packed weight layout, and the views that the CPU engine passes between its stages.
#pragma once

#include <cstdint>

#include "cubemm/core/view.hpp"

namespace cubemm::cpu {

inline constexpr int kCacheLine = 64;
/// Output columns whose weights interleave, four bytes each, to fill a cache line.
inline constexpr int kStripWidth = kPackedRows;
/// Output columns of one tile.
inline constexpr int kPanelWidth = 64;
inline constexpr int kPanelStrips = kPanelWidth / kStripWidth;

/// Bounds on a set of numbers: each is a multiple of 2^low, and smaller than 2^high.
struct ExponentRange {
  static constexpr int16_t kFar = 4096;
  static constexpr int16_t kInfinite = 1024;
  static constexpr int16_t kNan = 2048;

  int16_t low = kFar;
  int16_t high = -kFar;

  constexpr void include(int other_low, int other_high) {
    if (other_low < low) low = static_cast<int16_t>(other_low);
    if (other_high > high) high = static_cast<int16_t>(other_high);
  }
  constexpr void include(ExponentRange other) { include(other.low, other.high); }
};

/// Where the parts of a strip lie:
///   codes   [block][word][16 columns][4 bytes]  the checkpoint's bytes, transposed by words
///   scales  [block][16 columns]
///   plain   [block]  FP8 only: 1 where the block holds no zero or subnormal
///   range   one ExponentRange
struct StripLayout {
  constexpr StripLayout(DType format, int64_t blocks)
      : block_bytes(kStripWidth * storage_bytes(format, kMxBlock)),
        scales(blocks * block_bytes),
        plain(scales + blocks * kStripWidth),
        range(plain + blocks),
        bytes(round_up(range + int64_t{sizeof(ExponentRange)}, kCacheLine)) {}

  int64_t block_bytes;
  int64_t scales;
  int64_t plain;
  int64_t range;
  int64_t bytes;
};

/// Four strips, `stride` bytes apart, from some block onwards.
struct Panel {
  const uint8_t* codes = nullptr;
  const uint8_t* scales = nullptr;
  const uint8_t* plain = nullptr;
  int64_t stride = 0;
};

/// Memory that a kernel fetches into L2 bit by bit while it works.
struct Lookahead {
  const uint8_t* data = nullptr;
  int64_t bytes = 0;
};

}  // namespace cubemm::cpu
