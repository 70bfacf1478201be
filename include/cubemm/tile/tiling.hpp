#pragma once

#include <cstdint>

#include "cubemm/core/shape.hpp"

namespace cubemm {

/// Which operand stays staged from one tile to the next, where they share it.
enum class FullLoad : uint8_t { kNone, kA, kB };

/// The same as the Ascend documents' template arguments.
inline constexpr int64_t A_FULL_LOAD_MODE = 1;
inline constexpr int64_t B_FULL_LOAD_MODE = 2;

/// How the block loop cuts a tile, and so what it needs of each buffer. The names are the Ascend
/// documents'. On a CPU, base_m is mc and base_k is kc.
struct BlockTiling {
  // The most rows and columns in L1.
  int64_t l1_m = 0;
  int64_t l1_n = 0;
  // The L0 shape.
  int64_t base_m = 0;
  int64_t base_n = 0;
  int64_t base_k = 0;
  // The K windows in L1. Dense operands have no scale window.
  int64_t a_window = 0;
  int64_t b_window = 0;
  int64_t scale_window = 0;
  int l1_stages = 1;
  int l0c_stages = 1;
  FullLoad full_load = FullLoad::kNone;
  bool has_bias = false;

  bool operator==(const BlockTiling&) const = default;
};

inline constexpr int kPingPong = 2;
inline constexpr int kMaxL1Stages = 4;

}  // namespace cubemm
