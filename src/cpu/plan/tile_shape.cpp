#include "cpu/plan/tile_shape.hpp"

#include <algorithm>

#include "cpu/plan/blocking.hpp"
#include "cpu/rows.hpp"

namespace cubemm::cpu {

namespace {

using namespace tiling;

/// A *band* is one row of tiles.
class TileShaper {
 public:
  TileShaper(const Product& product, const KernelChoice& choice, Share share,
             const CacheBudget& budget)
      : weights_(product.b),
        choice_(choice),
        share_(share),
        budget_(budget),
        m_(std::max<int64_t>(product.m(), 1)),
        n_(std::max<int64_t>(product.b.rows(), 1)),
        k_(round_up(std::max<int64_t>(product.k(), 1), kWindowUnit)) {}

  TileShape sequential() const {
    if (share_.tiles == 1 && m_ * (row_bytes_ + 4 * n_) <= budget_.tiny_product()) {
      return {m_, n_, k_};
    }
    const bool sums_fit = std::min(m_, kMemoryBoundHeight * mr_) * 4 * n_ <= budget_.sums();
    if (sums_fit && m_ >= mr_ * share_.workers &&
        packs_whole(weights_, n_, m_ / share_.workers, budget_)) {
      return keeping_b();
    }
    const bool is_conversion_bound = has_costly_rows_ && n_ <= kConversionBoundColumns &&
                                     m_ >= kLeastHeight * mr_ * share_.workers;
    return n_ <= kPanelWidth || is_conversion_bound ? narrow() : keeping_a();
  }

  /// The K window changes the bits here, so it depends on the shape and the kernel, and never on
  /// caches or threads.
  TileShape in_lanes() const {
    const int64_t rows = std::min(m_, summation::kInLanesHeight * mr_);
    const int64_t window_bytes =
        n_ > kLineColumns ? summation::kWideWindowBytes : summation::kNarrowWindowBytes;
    return {rows, columns_within(kMostInLanesColumns, rows), window_for(rows, window_bytes)};
  }

 private:
  /// Small weights, which each thread packs once. Tiles span all columns, so that threads share no
  /// cache line of the output.
  TileShape keeping_b() const {
    const int64_t fitting = budget_.a_window() / (row_bytes_ + 4 * round_up(n_, kLineColumns));
    const int64_t most =
        std::max(std::min(fitting, ceil_div(m_, share_.tiles)), kMemoryBoundHeight * mr_);
    return {rows_of_bands(ceil_div(m_, most)), n_, k_, FullLoad::kB};
  }

  /// With few columns, rows are converted by one thread only, and used while they are in cache.
  TileShape narrow() const {
    const int64_t bytes = budget_.narrow_a_window();
    const int64_t fitting = bytes / (row_bytes_ + 4 * round_up(n_, kPanelWidth));
    const int64_t most = std::max(kNearlyMemoryBoundHeight, fitting / mr_) * mr_;
    const int64_t least =
        std::max(ceil_div(m_, most), std::min(share_.tiles, m_ / (kLeastHeight * mr_)));
    const int64_t rows = rows_of_bands(least);
    return {rows, n_, window_for(rows, bytes)};
  }

  /// Each band reads the weights again. Its tiles share their converted rows, if all of K fits.
  TileShape keeping_a() const {
    const int64_t repaying = weights_.packed               ? kRowsToRepayPacked
                             : has_scales(weights_.type()) ? kRowsToRepayScaled
                                                           : kRowsToRepayDense;
    int64_t most =
        std::max(std::min(budget_.resident_a() / row_bytes_, kMostResidentRows), repaying);
    if (const int64_t kept = kMostConvertedBytes / row_bytes_;
        has_costly_rows_ && kept >= kMemoryBoundHeight * mr_) {
      most = std::min(most, kept);
    }
    const int64_t rows = rows_within(most, ceil_div(n_, kPanelWidth));
    if (rows * row_bytes_ > kMostConvertedBytes) {
      return {rows, columns_within(kColumnsToRepayConversion, rows),
              window_for(rows, budget_.a_window())};
    }
    const int64_t fitting = budget_.sums() / (4 * rows);
    return {rows, columns_within(std::min(width_for(rows), fitting), rows), k_};
  }

  /// Wider tiles cost less to hand out, and keep runs of memory long.
  int64_t width_for(int64_t rows) const {
    const auto panels =
        static_cast<int64_t>(sharing::kCyclesPerTile / cost_of(choice_, rows, kPanelWidth, k_));
    if (has_scales(weights_.type()) || !is_transposed(weights_)) return panels * kPanelWidth;
    const int64_t run_bytes = prefers_streaming(choice_, weights_, rows) ? kStreamedRunBytes
                              : rows <= mr_                              ? kLongRunBytes
                              : rows <= kNearlyMemoryBoundHeight * mr_   ? kShortRunBytes
                                                                         : 0;
    return std::max({panels * kPanelWidth, kLeastTransposedColumns,
                     run_bytes / weights_.elements.unit_bytes()});
  }

  /// The tile height that gives at least `least` bands, and each worker the same number.
  int64_t rows_of_bands(int64_t least) const {
    const int64_t count = round_up(least, share_.workers);
    return std::min(m_, round_up(ceil_div(m_, count), count > share_.workers ? mr_ : 1));
  }

  int64_t window_for(int64_t rows, int64_t bytes) const {
    const int64_t fitting = bytes / rows * kWindowUnit / choice_.row_bytes(kWindowUnit);
    return even_cut(k_, fitting, kWindowUnit);
  }

  int64_t rows_within(int64_t limit, int64_t tiles_per_band) const {
    // Each band packs B again, so a short M is cut only as far as the workers need.
    const bool is_short = !weights_.packed && m_ <= kMemoryBoundHeight * mr_;
    const int64_t bands = ceil_div(is_short ? share_.workers : share_.tiles, tiles_per_band);
    return even_cut(m_, std::min(limit, ceil_div(m_, bands)), mr_);
  }

  int64_t columns_within(int64_t limit, int64_t rows) const {
    int64_t tiles = share_.tiles;
    if (is_transposed(weights_) && m_ <= kMemoryBoundHeight * mr_) {
      const int64_t runs = n_ * weights_.elements.unit_bytes() / kShortRunBytes;
      tiles = std::max(share_.workers, std::min(tiles, runs));
    }
    const int64_t wanted = ceil_div(tiles, ceil_div(m_, rows));
    return even_cut(n_, std::min(limit, ceil_div(n_, wanted)), kPanelWidth);
  }

  const Operand& weights_;
  const KernelChoice& choice_;
  Share share_;
  const CacheBudget& budget_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t row_bytes_ = choice_.row_bytes(k_);  // of converted activations
  int64_t mr_ = choice_.kernel->mr;
  bool has_costly_rows_ = choice_.formats.rounding || is_mx(choice_.formats.source);  // to convert
};

}  // namespace

double cost_of(const KernelChoice& choice, int64_t rows, int64_t cols, int64_t k) {
  // The weights are read once, and multiplying takes as long again for each memory_bound_rows.
  const auto multiplying = static_cast<double>(rows) / choice.kernel->memory_bound_rows;
  const auto columns = static_cast<double>(round_up(cols, kLineColumns));
  return (1 + multiplying) * columns * static_cast<double>(k + sharing::kStoreDepth) /
         sharing::kWeightsPerCycle;
}

TileShape shape_tiles(const Product& product, const KernelChoice& choice, SumOrder order,
                      Share share, const CacheBudget& budget) {
  const TileShaper shaper(product, choice, share, budget);
  TileShape tile = order == SumOrder::kInLanes ? shaper.in_lanes() : shaper.sequential();
  if (tile.full_load == FullLoad::kNone && tile.a_window >= product.k())
    tile.full_load = FullLoad::kA;
  return tile;
}

}  // namespace cubemm::cpu
