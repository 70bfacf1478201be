#pragma once

#include <cstdint>

namespace cubemm {

/// Which operand stays in L1 from one tile to the next, where they share it.
enum class FullLoad : uint8_t { kNone, kA, kB };

/// The same as the documents' template arguments.
inline constexpr int64_t A_FULL_LOAD_MODE = 1;
inline constexpr int64_t B_FULL_LOAD_MODE = 2;

/// Rows and columns of an output tile.
struct Region {
  int64_t row = 0;
  int64_t col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
};

/// How a block cuts a tile, and so what it needs of each buffer.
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
