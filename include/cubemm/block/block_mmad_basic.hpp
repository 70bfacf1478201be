// The block of the MatmulMultiBlockBasic policy, over run-time element types.
#pragma once

#include <algorithm>
#include <array>

#include "cubemm/block/block_loop.hpp"
#include "cubemm/core/error.hpp"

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

template <Engine E>
class BlockMmadBasic {
 public:
  explicit BlockMmadBasic(E& engine, FullLoad full_load = FullLoad::kNone)
      : loop_(engine), full_load_(full_load) {}

  /// Takes the problem's depth and tiling, and resets the buffer parity.
  void Init(int64_t k, const BasicMmadParams& params) {
    loop_.configure(tiling_of(params, full_load_, k));
    loop_.rewind();
    k_ = k;
  }

  /// Forgets a fully loaded operand, whose memory is about to change.
  void Unload() { loop_.unload(); }

  /// Computes one L1 tile, or one split-K round of it.
  void operator()(const TileOf<E>& tile) {
    const BlockTiling& tiling = loop_.tiling();
    if (tiling.base_k > 0 && (tile.m() > tiling.l1_m || tile.n() > tiling.l1_n || tile.k() > k_)) {
      fail("the tile is ", tile.m(), " x ", tile.n(), " x ", tile.k(), "; expected at most ",
           "ml1 x nl1 x k, which is ", tiling.l1_m, " x ", tiling.l1_n, " x ", k_);
    }
    loop_(tile);
  }

 private:
  BlockLoop<E, SharedRing<E>> loop_;
  FullLoad full_load_;
  int64_t k_ = 0;
};

}  // namespace cubemm
