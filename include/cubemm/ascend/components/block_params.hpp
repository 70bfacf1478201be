// The parameters of the two documented blocks, and the tiling that each gives the block loop.
#pragma once

#include <algorithm>
#include <array>
#include <variant>

#include "cubemm/core/error.hpp"
#include "cubemm/tile/tiling.hpp"

namespace cubemm {

struct BasicMmadParams {
  int64_t ml1 = 0;
  int64_t nl1 = 0;
  int64_t kl1 = 0;
  int64_t ml0 = 0;
  int64_t nl0 = 0;
  int64_t kl0 = 0;
  int64_t l1Stages = 1;
  int64_t l0cStages = 1;
  bool isBias = false;
};

/// What errors call the fields of BasicMmadParams, which a kernel may take under other names.
struct BasicMmadNames {
  std::array<const char*, 3> l1{"ml1", "nl1", "kl1"};
  std::array<const char*, 3> l0{"ml0", "nl0", "kl0"};
  const char* l1_stages = "l1Stages";
  const char* l0c_stages = "l0cStages";
};

inline void check(const BasicMmadParams& params, const BasicMmadNames& names = {}) {
  const auto require_nested = [&](size_t axis, int64_t l1, int64_t l0) {
    if (l0 <= 0) fail(names.l0[axis], " is ", l0, "; expected a positive size");
    if (l1 >= l0) return;
    fail(names.l1[axis], " is ", l1, "; expected at least ", names.l0[axis], " (", l0, ")");
  };
  require_nested(0, params.ml1, params.ml0);
  require_nested(1, params.nl1, params.nl0);
  require_nested(2, params.kl1, params.kl0);
  if (params.l1Stages != 1 && params.l1Stages != 2 && params.l1Stages != 4) {
    fail(names.l1_stages, " is ", params.l1Stages, "; expected 1, 2 or 4");
  }
  if (params.l0cStages != 1 && params.l0cStages != 2) {
    fail(names.l0c_stages, " is ", params.l0cStages, "; expected 1 or 2");
  }
}

/// The tiling of a problem `k` deep, all of which a fully loaded operand keeps in L1.
inline BlockTiling tiling_of(const BasicMmadParams& params, FullLoad full_load, int64_t k) {
  check(params);
  const int64_t whole_k = std::max(k, params.kl1);
  return {params.ml1,
          params.nl1,
          params.ml0,
          params.nl0,
          params.kl0,
          full_load == FullLoad::kA ? whole_k : params.kl1,
          full_load == FullLoad::kB ? whole_k : params.kl1,
          0,
          static_cast<int>(params.l1Stages),
          static_cast<int>(params.l0cStages),
          full_load,
          params.isBias};
}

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

/// The first for dense types, the second for MX types.
using BlockParams = std::variant<BasicMmadParams, MxMmadParams>;

inline BlockTiling tiling_of(const BlockParams& params, FullLoad full_load, int64_t k) {
  if (const auto* mx = std::get_if<MxMmadParams>(&params)) return tiling_of(*mx, full_load);
  return tiling_of(std::get<BasicMmadParams>(params), full_load, k);
}

}  // namespace cubemm
