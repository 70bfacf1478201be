// The one loop that moves a tile through an engine: GM -> L1 -> L0 -> L0C -> GM.
#pragma once

#include <algorithm>

#include "cubemm/block/staged_operand.hpp"

namespace cubemm {

/// Which operand stays in L1 from one tile to the next, where they share it.
enum class FullLoad : uint8_t { kNone, kA, kB };

struct BlockTiling {
  // The L0 shape.
  int64_t base_m = 0;
  int64_t base_n = 0;
  int64_t base_k = 0;
  // The K windows in L1, each a multiple of base_k.
  int64_t a_window = 0;
  int64_t b_window = 0;
  int64_t scale_window = 0;
  FullLoad full_load = FullLoad::kNone;
};

template <Engine E>
class BlockLoop {
 public:
  static constexpr int kPingPong = 2;

  explicit BlockLoop(E& engine)
      : engine_(engine),
        a_(engine, 0, kPingPong),
        b_(engine, 2, kPingPong),
        scales_(engine, 4, kPingPong),
        bias_(engine, 6, kPingPong),
        l0_(engine, Pipe::kMte1, Pipe::kM, 6, kPingPong),
        l0c_(engine, Pipe::kM, Pipe::kFix, 0, kPingPong) {}

  /// Returns every ring to its first slot.
  void reset(int l1_stages, int l0c_stages) {
    a_.reset(l1_stages);
    b_.reset(l1_stages);
    scales_.reset(l1_stages);
    bias_.reset(l1_stages);
    l0_.reset(kPingPong);
    l0c_.reset(l0c_stages);
  }

  /// Forgets a fully loaded operand.
  void unload() {
    a_.drop();
    b_.drop();
  }

  void operator()(const Product& tile, const BlockTiling& tiling) {
    for (int64_t row = 0; row < tile.m(); row += tiling.base_m) {
      for (int64_t col = 0; col < tile.n(); col += tiling.base_n) {
        accumulate(tile.slice(row, col, std::min(tiling.base_m, tile.m() - row),
                              std::min(tiling.base_n, tile.n() - col)),
                   tiling);
      }
    }
  }

 private:
  void accumulate(const Product& tile, const BlockTiling& tiling) {
    const ConstView& kept = tiling.full_load == FullLoad::kB ? tile.b.elements : tile.a.elements;
    if (kept != kept_) unload();
    kept_ = kept;

    auto accumulator = engine_.open_accumulator(l0c_.acquire(), tile);
    // K = 0 takes one empty step, which leaves the bias or zeros.
    for (int64_t k = 0; k == 0 || k < tile.k(); k += tiling.base_k) {
      step(accumulator, tile, tiling, {k, std::min(tiling.base_k, tile.k() - k)});
    }
    scales_.drop();
    if (tiling.full_load != FullLoad::kA) a_.drop();
    if (tiling.full_load != FullLoad::kB) b_.drop();

    l0c_.commit();
    l0c_.wait();
    engine_.drain(accumulator, tile);
    l0c_.release();
  }

  void step(typename E::Accumulator& accumulator, const Product& tile, const BlockTiling& tiling,
            Window window) {
    const auto& scales = scales_.window_at(
        window.first, tiling.scale_window, tile.k(),
        [&](int slot, Window staged) { return engine_.stage_scales(slot, tile, staged); });
    const auto& a =
        a_.window_at(window.first, tiling.a_window, tile.k(),
                     [&](int slot, Window staged) { return engine_.stage_a(slot, tile, staged); });
    const auto& b =
        b_.window_at(window.first, tiling.b_window, tile.k(),
                     [&](int slot, Window staged) { return engine_.stage_b(slot, tile, staged); });
    const typename E::StagedBias* bias = nullptr;
    if (window.first == 0 && !tile.bias.empty()) {
      bias = &bias_.window_at(0, 1, 1,
                              [&](int slot, Window) { return engine_.stage_bias(slot, tile); });
    }

    const auto fed = engine_.feed(l0_.acquire(), a, b, scales, bias, window);
    bias_.drop();
    l0_.commit();
    l0_.wait();
    engine_.multiply(accumulator, fed);
    l0_.release();
  }

  E& engine_;
  StagedOperand<E, typename E::StagedA> a_;
  StagedOperand<E, typename E::StagedB> b_;
  StagedOperand<E, typename E::StagedScales> scales_;
  StagedOperand<E, typename E::StagedBias> bias_;
  BufferRing<E> l0_;
  BufferRing<E> l0c_;
  ConstView kept_;
};

}  // namespace cubemm
