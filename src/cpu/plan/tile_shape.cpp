#include "cpu/plan/tile_shape.hpp"

#include <algorithm>

#include "cpu/dense_walk.hpp"

namespace cubemm::cpu {

namespace {

/// The MX block takes K in pairs of blocks.
constexpr int64_t kWindowUnit = 2 * kMxBlock;

/// Heights, in register tiles, up to which memory sets the pace or comes close.
constexpr int64_t kFewUnits = 4;
constexpr int64_t kSeveralUnits = 8;

/// Runs of memory that stream well, and that are only just worth starting.
constexpr int64_t kLongRunBytes = 4 * kKiB;
constexpr int64_t kShortRunBytes = kKiB;

class Cutter {
 public:
  Cutter(const Product& product, const KernelChoice& choice, Share share, int64_t l2_bytes)
      : weights_(product.b),
        choice_(choice),
        share_(share),
        cache_(std::clamp(l2_bytes, 256 * kKiB, 4096 * kKiB)),
        m_(std::max<int64_t>(product.m(), 1)),
        n_(std::max<int64_t>(product.b.rows(), 1)),
        k_(round_up(std::max<int64_t>(product.k(), 1), kWindowUnit)) {}

  TileShape sequential() const {
    constexpr int64_t kSmall = 24 * kKiB;
    if (share_.tiles == 1 && m_ * (row_bytes_ + 4 * n_) <= kSmall) return {m_, n_, k_};
    if (m_ >= unit_ * share_.workers && packs_whole(weights_, m_ / share_.workers)) {
      return whole_rows();
    }
    const bool converting_dominates =
        is_costly_ && n_ <= 8 * kPanelWidth && m_ >= 2 * unit_ * share_.workers;
    return n_ <= kPanelWidth || converting_dominates ? narrow() : bands();
  }

  /// The window decides the bits here, so it depends on nothing but the shape.
  TileShape in_lanes() const {
    const int64_t rows = std::min(m_, kFewUnits * unit_);
    constexpr int64_t kMostColumns = 1024;
    // Activations that few columns read are used from L1, and the others from L2.
    const int64_t window_bytes = (n_ > kLineColumns ? 256 : 16) * kKiB;
    return {rows, cols_within(kMostColumns, rows), window_for(rows, window_bytes)};
  }

 private:
  /// Few weights are packed once by each thread. Threads that shared rows would also share cache
  /// lines of the output.
  TileShape whole_rows() const {
    const int64_t fitting = cache_ * 3 / 8 / (row_bytes_ + 4 * round_up(n_, kLineColumns));
    const int64_t most = std::max(std::min(fitting, ceil_div(m_, share_.tiles)), kFewUnits * unit_);
    return {rows_of_bands(ceil_div(m_, most)), n_, k_, true};
  }

  /// With few columns, rows are converted by one thread only, and used while they are in cache.
  TileShape narrow() const {
    constexpr int64_t kWindowBytes = 128 * kKiB;
    const int64_t fitting = kWindowBytes / (row_bytes_ + 4 * round_up(n_, kPanelWidth));
    const int64_t most = std::max(kSeveralUnits, fitting / unit_) * unit_;
    const int64_t least = std::max(ceil_div(m_, most), std::min(share_.tiles, m_ / (2 * unit_)));
    const int64_t rows = rows_of_bands(least);
    return {rows, n_, window_for(rows, kWindowBytes)};
  }

  /// Each band of rows reads the weights again, and each column of tiles the rows, unless all of a
  /// band's K stays converted. Kernels read it slowly enough to take it from L3.
  TileShape bands() const {
    constexpr int64_t kMostBandBytes = 6144 * kKiB;
    constexpr int64_t kMostCachedRows = 384;
    // The rows over which fetching and packing the weights cost a few percent.
    const int64_t amortising = weights_.packed ? 144 : is_mx(weights_.type()) ? 192 : 576;
    const int64_t cached = std::min(cache_ * 5 / 8 / row_bytes_, kMostCachedRows);
    int64_t most = std::max(cached, amortising);
    if (const int64_t kept = kMostBandBytes / row_bytes_; is_costly_ && kept >= kFewUnits * unit_) {
      most = std::min(most, kept);
    }
    const int64_t rows = rows_within(most, ceil_div(n_, kPanelWidth));
    if (rows * row_bytes_ > kMostBandBytes) {
      return {rows, cols_within(8 * kPanelWidth, rows), window_for(rows, cache_ * 3 / 8)};
    }
    return {rows, cols_within(std::min(width_for(rows), cache_ / 2 / (4 * rows)), rows), k_};
  }

  /// Wider tiles cost less to hand out, and keep runs of memory long.
  int64_t width_for(int64_t rows) const {
    constexpr double kCyclesPerTile = 60000;
    const auto panels =
        static_cast<int64_t>(kCyclesPerTile / cost_of(choice_, rows, kPanelWidth, k_));
    if (is_mx(weights_.type()) || !is_transposed(weights_)) return panels * kPanelWidth;
    const int64_t run_bytes = streams(choice_, weights_, rows) ? 64 * kKiB
                              : rows <= unit_                  ? kLongRunBytes
                              : rows <= kSeveralUnits * unit_  ? kShortRunBytes
                                                               : 0;
    return std::max(std::max<int64_t>(panels, 2) * kPanelWidth,
                    run_bytes / weights_.elements.unit_bytes());
  }

  /// For at least this many bands, and as many for each thread.
  int64_t rows_of_bands(int64_t least) const {
    const int64_t count = round_up(least, share_.workers);
    return std::min(m_, round_up(ceil_div(m_, count), count > share_.workers ? unit_ : 1));
  }

  int64_t window_for(int64_t rows, int64_t bytes) const {
    const int64_t fitting = bytes / rows * kWindowUnit / choice_.row_bytes(kWindowUnit);
    return even_cut(k_, fitting, kWindowUnit);
  }

  int64_t rows_within(int64_t limit, int64_t col_tiles) const {
    // Packing again for a few more rows costs more than spare tiles gain.
    const int64_t tiles =
        !weights_.packed && m_ <= kFewUnits * unit_ ? share_.workers : share_.tiles;
    return even_cut(m_, std::min(limit, ceil_div(m_, ceil_div(tiles, col_tiles))), unit_);
  }

  int64_t cols_within(int64_t limit, int64_t rows) const {
    int64_t tiles = share_.tiles;
    if (is_transposed(weights_) && m_ <= kFewUnits * unit_) {
      const int64_t runs = n_ * weights_.elements.unit_bytes() / kShortRunBytes;
      tiles = std::max(share_.workers, std::min(tiles, runs));
    }
    const int64_t wanted = ceil_div(tiles, ceil_div(m_, rows));
    return even_cut(n_, std::min(limit, ceil_div(n_, wanted)), kPanelWidth);
  }

  const Operand& weights_;
  const KernelChoice& choice_;
  Share share_;
  int64_t cache_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t row_bytes_ = choice_.row_bytes(k_);
  int64_t unit_ = choice_.kernel->row_unit;
  bool is_costly_ = choice_.formats.rounding || is_mx(choice_.formats.source);  // to convert
};

}  // namespace

double cost_of(const KernelChoice& choice, int64_t rows, int64_t cols, int64_t k) {
  const auto passes = static_cast<double>(rows) / choice.kernel->memory_bound_rows;
  const auto columns = static_cast<double>(round_up(cols, kLineColumns));
  return (1 + passes) * columns * static_cast<double>(k + kMxBlock) / 16;
}

TileShape shape_tiles(const Product& product, const KernelChoice& choice, SumOrder order,
                      Share share, int64_t l2_bytes) {
  const Cutter cutter(product, choice, share, l2_bytes);
  return order == SumOrder::kInLanes ? cutter.in_lanes() : cutter.sequential();
}

}  // namespace cubemm::cpu
