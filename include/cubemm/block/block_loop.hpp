// The one loop that moves a tile through an engine: GM -> L1 -> L0 -> L0C -> GM.
#pragma once

#include <algorithm>

#include "cubemm/block/l1_staging.hpp"

namespace cubemm {

/// A tile is cut into passes, each as much as one L0C slot holds. A pass walks K in steps, and a
/// step multiplies each L0 tile of the pass. `Staging` is SharedRing or SeparateRings.
template <Engine E, class Staging>
class BlockLoop {
 public:
  using Tile = TileOf<E>;

  explicit BlockLoop(E& engine)
      : engine_(engine),
        l1_(engine),
        l0_(engine, Pipe::kMte1, Pipe::kM, 6, kPingPong),
        l0c_(engine, Pipe::kM, Pipe::kFix, 0, kPingPong) {}

  const BlockTiling& tiling() const { return tiling_; }

  /// Takes a new tiling. Its stage counts take effect at the next `rewind`.
  void configure(const BlockTiling& tiling) {
    unload();
    if constexpr (SubTileEngine<E>) {
      pass_ = engine_.allocate(tiling);
    } else {
      pass_ = {0, 0, tiling.base_m, tiling.base_n};
    }
    tiling_ = tiling;
  }

  /// Returns every ring to its first slot.
  void rewind() {
    l1_.reset(tiling_.l1_stages);
    l0_.reset(kPingPong);
    l0c_.reset(tiling_.l0c_stages);
  }

  /// Forgets a fully loaded operand.
  void unload() { l1_.unload(); }

  /// Ignores the tile's bias unless the tiling has one.
  void operator()(const Tile& tile) {
    if (tiling_.base_k == 0) fail("the block has no tiling; expected a call to Init first");
    for_each_part(tile, pass_.rows, pass_.cols, [&](Region region) {
      // Tiles are large structs, and copying one shows when weights stream at memory speed.
      const bool is_whole = region.rows == tile.m() && region.cols == tile.n();
      if (is_whole && (tiling_.has_bias || tile.bias.empty())) return run_pass(tile, tile, region);
      Tile pass = tile.slice(region.row, region.col, region.rows, region.cols);
      if (!tiling_.has_bias) pass.bias = {};
      run_pass(tile, pass, region);
    });
  }

 private:
  /// Neighbours share the fully loaded operand.
  template <class Visit>
  void for_each_part(const Tile& tile, int64_t height, int64_t width, const Visit& visit) const {
    const bool down_first = tiling_.full_load == FullLoad::kB;
    int64_t row = 0;
    int64_t col = 0;
    while (row < tile.m() && col < tile.n()) {
      visit(Region{row, col, std::min(height, tile.m() - row), std::min(width, tile.n() - col)});
      if (down_first) {
        row = row + height < tile.m() ? row + height : 0;
        if (row == 0) col += width;
      } else {
        col = col + width < tile.n() ? col + width : 0;
        if (col == 0) row += height;
      }
    }
  }

  /// Whether `operand` is staged for the whole tile, and not just for the pass.
  bool is_staged_whole(FullLoad operand) const {
    return SubTileEngine<E> && tiling_.full_load == operand && tiling_.scale_window == 0;
  }

  void run_pass(const Tile& tile, const Tile& pass, Region region) {
    const Sources<E> from{pass, is_staged_whole(FullLoad::kA) ? tile : pass,
                          is_staged_whole(FullLoad::kB) ? tile : pass};
    const auto& kept = tiling_.full_load == FullLoad::kB ? from.b.b : from.a.a;
    if (kept != kept_) {
      unload();
      kept_ = kept;
    }

    auto accumulator = engine_.open_accumulator(l0c_.acquire(), pass);
    // K = 0 takes one empty step, which leaves the bias or zeros.
    int64_t k = 0;
    do {
      const Window window{k, std::min(tiling_.base_k, l1_.cover(k, from, tiling_, staged_) - k)};
      step(accumulator, pass, region, window);
      k += window.length;
    } while (k < pass.k());
    l1_.end_pass(tiling_.full_load);

    l0c_.commit();
    l0c_.wait();
    engine_.drain(accumulator, pass);
    l0c_.release();
  }

  void step(typename E::Accumulator& accumulator, const Tile& pass, Region region, Window window) {
    const bool takes_bias = window.first == 0 && !pass.bias.empty();
    if constexpr (SubTileEngine<E>) {
      for_each_part(pass, tiling_.base_m, tiling_.base_n, [&](Region part) {
        const Region in_tile{region.row + part.row, region.col + part.col, part.rows, part.cols};
        auto narrowed = engine_.narrow(accumulator, part);
        multiply(narrowed,
                 {engine_.narrow(staged_.a, is_staged_whole(FullLoad::kA) ? in_tile : part),
                  engine_.narrow(staged_.b, is_staged_whole(FullLoad::kB) ? in_tile : part),
                  staged_.scales, takes_bias ? engine_.narrow(staged_.bias, part) : staged_.bias},
                 takes_bias, window);
      });
    } else {
      multiply(accumulator, staged_, takes_bias, window);
    }
  }

  void multiply(typename E::Accumulator& accumulator, const Staged<E>& staged, bool takes_bias,
                Window window) {
    const auto fed = engine_.feed(l0_.acquire(), staged.a, staged.b, staged.scales,
                                  takes_bias ? &staged.bias : nullptr, window);
    l0_.commit();
    l0_.wait();
    engine_.multiply(accumulator, fed);
    l0_.release();
  }

  E& engine_;
  Staging l1_;
  BufferRing<E> l0_;
  BufferRing<E> l0c_;
  BlockTiling tiling_;
  Region pass_;
  Staged<E> staged_;
  decltype(Tile::a) kept_;
};

}  // namespace cubemm
