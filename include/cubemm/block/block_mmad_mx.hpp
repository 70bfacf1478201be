// The block of the GroupedMatmulWithScaleMx policy, over run-time element types.
#pragma once

#include <algorithm>

#include "cubemm/block/block_loop.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/core/shape.hpp"

namespace cubemm {

/// Scales come in pairs, so every K window is a multiple of this.
inline constexpr int64_t MXFP_DIVISOR_SIZE = 64;

struct MxL1Params {
  int64_t kAL1 = 0;
  int64_t kBL1 = 0;
  int64_t scaleKL1 = 0;
};

struct MxMmadParams {
  GemmShape l0TileShape;
  MxL1Params l1Params;
  bool isBias = false;
  bool enableL0cPingPong = false;
};

inline void check(const MxMmadParams& params) {
  const auto& [base_m, base_n, base_k] = params.l0TileShape;
  const auto& [a_window, b_window, scale_window] = params.l1Params;
  if (base_m <= 0) fail("baseM is ", base_m, "; expected a positive size");
  if (base_n <= 0) fail("baseN is ", base_n, "; expected a positive size");
  const auto require_multiple = [](const char* name, int64_t value, const char* of, int64_t unit) {
    if (value > 0 && value % unit == 0) return;
    fail(name, " is ", value, "; expected a positive multiple of ", of, " (", unit, ")");
  };
  require_multiple("baseK", base_k, "MXFP_DIVISOR_SIZE", MXFP_DIVISOR_SIZE);
  require_multiple("kAL1", a_window, "MXFP_DIVISOR_SIZE", MXFP_DIVISOR_SIZE);
  require_multiple("kBL1", b_window, "MXFP_DIVISOR_SIZE", MXFP_DIVISOR_SIZE);
  const auto [inner, outer] = std::minmax(a_window, b_window);
  require_multiple("the larger of kAL1 and kBL1", outer, "the smaller", inner);
  require_multiple("scaleKL1", scale_window, "the larger of kAL1 and kBL1", outer);
}

inline BlockTiling tiling_of(const MxMmadParams& params, FullLoad full_load) {
  check(params);
  const auto& [base_m, base_n, base_k] = params.l0TileShape;
  const auto& [a_window, b_window, scale_window] = params.l1Params;
  const int l0c_stages = params.enableL0cPingPong ? kPingPong : 1;
  return {base_m,   base_n,       base_m,    base_n,     base_k,    a_window,
          b_window, scale_window, kPingPong, l0c_stages, full_load, params.isBias};
}

template <Engine E>
class BlockMmadMx {
 public:
  using L1Params = MxL1Params;
  using MmadParams = MxMmadParams;

  /// A fully loaded operand stays in L1 only if its window covers K.
  explicit BlockMmadMx(E& engine, FullLoad full_load = FullLoad::kNone)
      : loop_(engine), full_load_(full_load) {}

  /// Takes a group's shape and tiling, and resets the buffer parity.
  void Init(const GemmShape& problemShape, const MmadParams& params) {
    l0c_stages_ = params.enableL0cPingPong ? kPingPong : 1;
    UpdateParamsForNextProblem(problemShape, params);
    loop_.rewind();
  }

  /// Moves on to another group and keeps the buffer parity.
  void UpdateParamsForNextProblem(const GemmShape& problemShape) {
    problem_ = problemShape;
    loop_.unload();
  }

  /// The same with a new tiling, since one call mixes small and large groups.
  void UpdateParamsForNextProblem(const GemmShape& problemShape, const MmadParams& params) {
    BlockTiling tiling = tiling_of(params, full_load_);
    tiling.l0c_stages = l0c_stages_;
    loop_.configure(tiling);
    problem_ = problemShape;
  }

  /// Computes one tile, which the kernel has sliced from the group.
  void operator()(const TileOf<E>& tile) {
    if (tile.m() > problem_.m || tile.n() > problem_.n || tile.k() != problem_.k) {
      fail("the tile is ", tile.m(), " x ", tile.n(), " x ", tile.k(), "; expected part of the ",
           problem_.m, " x ", problem_.n, " x ", problem_.k, " problem, with all of its K");
    }
    if (loop_.tiling().has_bias && tile.bias.data == nullptr)
      fail("isBias is set, but the bias is null");
    loop_(tile);
  }

 private:
  BlockLoop<E, SeparateRings<E>> loop_;
  FullLoad full_load_;
  int l0c_stages_ = 1;
  GemmShape problem_;
};

}  // namespace cubemm
