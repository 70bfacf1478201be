// The block loop: the one nest that moves a tile through an engine. On the Ascend core that is
// global memory -> L1 -> L0 -> L0C -> global memory, and on a CPU it is the cache blocking.
//
//   for each pass: as much of the tile as one accumulator holds           mc rows
//     for each K window of A                       stage A
//       for each block of B's columns                                     nc columns
//         for each step along the window           stage B, multiply      kc deep
//     drain the accumulator
#pragma once

#include <algorithm>

#include "cubemm/block/l1_staging.hpp"

namespace cubemm {

/// `Staging` is SharedRing or SeparateRings.
template <Engine E, class Staging>
class BlockLoop {
 public:
  using Tile = TileOf<E>;

  explicit BlockLoop(E& engine)
      : engine_(engine),
        l1_(engine),
        l0_(engine, Pipe::kMte1, Pipe::kM, 6, kPingPong),
        l0c_(engine, Pipe::kM, Pipe::kFix, 0, kPingPong) {}

  /// Takes a new tiling, and returns every ring to its first slot.
  void configure(const BlockTiling& tiling) {
    unload();
    if constexpr (SubTileEngine<E>) {
      pass_ = engine_.allocate(tiling);
    } else {
      pass_ = {0, 0, tiling.base_m, tiling.base_n};
    }
    tiling_ = tiling;
    l1_.reset(tiling.l1_stages);
    l0_.reset(kPingPong);
    l0c_.reset(tiling.l0c_stages);
  }

  /// Forgets a fully loaded operand.
  void unload() { l1_.unload(); }

  void operator()(const Tile& tile) {
    for (Region region = part_at(tile, pass_, 0, 0); !region.empty();) {
      // Tiles are large structs, and copying one shows when weights stream at memory speed.
      if (region.rows == tile.m() && region.cols == tile.n()) {
        run_pass(tile, tile, region);
      } else {
        run_pass(tile, tile.slice(region.row, region.col, region.rows, region.cols), region);
      }
      if (engine_.needs_pass_again()) {
        unload();
      } else {
        region = part_after(tile, pass_, region);
      }
    }
  }

 private:
  static Region part_at(const Tile& whole, Region size, int64_t row, int64_t col) {
    return {row, col, std::min(size.rows, whole.m() - row), std::min(size.cols, whole.n() - col)};
  }

  /// Neighbours share the fully loaded operand. The part after the last is empty.
  Region part_after(const Tile& whole, Region size, Region part) const {
    const Region below = part_at(whole, size, part.row + part.rows, part.col);
    const Region beside = part_at(whole, size, part.row, part.col + part.cols);
    if (tiling_.full_load == FullLoad::kB) {
      return below.empty() ? part_at(whole, size, 0, beside.col) : below;
    }
    return beside.empty() ? part_at(whole, size, below.row, 0) : beside;
  }

  /// Whether `operand` is staged for the whole tile, and not just for the pass.
  bool is_staged_whole(FullLoad operand) const {
    return SubTileEngine<E> && tiling_.full_load == operand && tiling_.scale_window == 0;
  }

  void run_pass(const Tile& tile, const Tile& pass, Region region) {
    Sources<E> from{pass, is_staged_whole(FullLoad::kA) ? tile : pass,
                    is_staged_whole(FullLoad::kB) ? tile : pass};
    const auto& kept = tiling_.full_load == FullLoad::kB ? from.b.b : from.a.a;
    if (kept != kept_) {
      unload();
      kept_ = kept;
    }

    auto accumulator = engine_.open_accumulator(l0c_.acquire(), pass);
    // K = 0 takes one empty step, which leaves the bias or zeros.
    do {
      from.a_window.first = from.a_window.end();
      from.a_window.length = std::min(tiling_.a_window, pass.k() - from.a_window.first);
      for (from.columns = engine_.columns_from(pass, 0); from.columns.length > 0;
           from.columns = engine_.columns_from(pass, from.columns.end())) {
        int64_t k = from.a_window.first;
        do {
          const Window step{k, std::min(tiling_.base_k, l1_.cover(k, from, tiling_, staged_) - k)};
          const bool takes_bias = k == 0 && !pass.bias.empty();
          if constexpr (SubTileEngine<E>) {
            multiply_l0_tiles(accumulator, pass, region, takes_bias, step);
          } else {
            multiply(accumulator, staged_, takes_bias, step);
          }
          k = step.end();
        } while (k < from.a_window.end());
      }
    } while (from.a_window.end() < pass.k());
    l1_.end_pass(tiling_.full_load);

    l0c_.commit();
    l0c_.wait();
    engine_.drain(accumulator, pass);
    l0c_.release();
  }

  void multiply_l0_tiles(typename E::Accumulator& accumulator, const Tile& pass, Region region,
                         bool takes_bias, Window step) {
    const Region size{0, 0, tiling_.base_m, tiling_.base_n};
    for (Region part = part_at(pass, size, 0, 0); !part.empty();
         part = part_after(pass, size, part)) {
      const Region in_tile{region.row + part.row, region.col + part.col, part.rows, part.cols};
      auto narrowed = engine_.narrow(accumulator, part);
      multiply(narrowed,
               {engine_.narrow(staged_.a, is_staged_whole(FullLoad::kA) ? in_tile : part),
                engine_.narrow(staged_.b, is_staged_whole(FullLoad::kB) ? in_tile : part),
                staged_.scales, takes_bias ? engine_.narrow(staged_.bias, part) : staged_.bias},
               takes_bias, step);
    }
  }

  void multiply(typename E::Accumulator& accumulator, const Staged<E>& staged, bool takes_bias,
                Window step) {
    const auto fed = engine_.feed(l0_.acquire(), staged.a, staged.b, staged.scales,
                                  takes_bias ? &staged.bias : nullptr, step);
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
  Region pass_;  // the size of one
  Staged<E> staged_;
  decltype(Tile::a) kept_;  // the fully loaded operand
};

}  // namespace cubemm
