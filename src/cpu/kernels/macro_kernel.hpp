// The macro-kernel: the two loops that cover a block of A times a block of B with register tiles.
#pragma once

#include <bit>

#include "cpu/kernels/micro_kernel.hpp"

namespace cubemm::cpu {
namespace {

/// The register tiles for one decoder. Fewer rows take more columns, to hide the dot's latency.
template <class Dot, class Decoder>
class MacroKernel {
 public:
  CUBEMM_INLINE explicit MacroKernel(const MultiplyJob& job) : job_(job) {
    int64_t most = kMostRows;
    if constexpr (!Decoder::kHasScales) {
      // Wide tiles load the least, unless each of them must decode its weights.
      if (kIsDecoded) most = kShapes.tallest[min<int64_t>(ceil_div(job.columns, kLanes), kWide)];
      // Rows this far apart share a cache set, which may have only eight ways.
      if (job.a.row_stride % 4096 == 0) most = min<int64_t>(most, 6);
    }
    if (job.rows > most) {
      count_ = ceil_div(job.rows, most);
      shorter_ = job.rows / count_;
      taller_ = job.rows - shorter_ * count_;
    }
  }

  /// How often `multiply` steps its Prefetcher.
  CUBEMM_INLINE int64_t steps(int64_t words) const {
    const auto tiles_across = [&](int64_t height) {
      int count = 0;
      for (int64_t col = first_column(height); col < job_.columns; ++count)
        col += shape_at(height, col).columns;
      return count;
    };
    const int64_t taller = taller_ == 0 ? 0 : taller_ * tiles_across(shorter_ + 1);
    return job_.groups * (taller + (count_ - taller_) * tiles_across(shorter_)) *
           ceil_div(words, Decoder::kHasScales ? Dot::kSteps / Decoder::kParts : kStepWords);
  }

  /// The weights are `words` deep.
  CUBEMM_INLINE void multiply(int64_t words, Prefetcher& ahead) const {
    const MultiplyJob& job = job_;
    const bool has_out = job.out.data != nullptr;
    MicroKernelJob micro{job.a,
                         job.b,
                         words,
                         nullptr,
                         job.totals.stride,
                         nullptr,
                         has_out ? job.out.stride : job.totals.stride,
                         has_out && job.out_unit == 2,
                         job.factor,
                         kPanelWidth,
                         0,
                         nullptr};
    for (int64_t group = 0; group < job.groups; ++group) {
      for (int64_t tile = 0, row = 0; tile < count_; ++tile) {
        const int64_t height = shorter_ + (tile < taller_ ? 1 : 0);
        fetch_rows(job.output, row, height);
        const int64_t stacked = group * job.rows + row;
        uint8_t* totals = job.totals.data + stacked * job.totals.stride;
        uint8_t* to =
            has_out ? job.out.data + group * job.out_group_stride + row * job.out.stride : totals;
        micro.a.data = job.a.data + group * job.a.group_stride + row * job.a.row_stride;
        micro.a_ahead = tile + 1 < count_
                            ? height * job.a.row_stride
                            : words * Decoder::kParts * job.a.step - row * job.a.row_stride;
        if (job.row_offsets != nullptr) {
          micro.row_offsets = job.row_offsets + (job.a.group_stride == 0 ? row : stacked);
        }
        for (int64_t col = first_column(height); col < job.columns;) {
          const Shape& shape = shape_at(height, col);
          const Panel part = job.b.from_column(col, Decoder::Scales::kBytes);
          micro.b.codes = part.codes + group * job.b.group_stride;
          if constexpr (Decoder::kHasScales) {
            micro.b.scales = part.scales;
            micro.b.normal_flags = part.normal_flags;
          }
          if (job.accumulate) micro.from = totals + 4 * col;
          micro.to = to + (has_out ? job.out_unit : 4) * col;
          if (has_out) micro.to_columns = job.columns - col;
          shape.multiply(micro, ahead);
          col += shape.columns;
        }
        row += height;
      }
    }
  }

 private:
  static constexpr bool kIsDecoded = std::is_base_of_v<Decoded, Decoder>;
  // A deferred scale leaves its registers to the sums.
  static constexpr int kSums =
      Dot::kScalesBlocks ? Dot::kDecodingSums
      : kIsDecoded       ? kSumRegisters
                         : min(Dot::kDecodingSums + (Decoder::kDefersScale ? 2 : 0), kSumRegisters);
  static constexpr int kMostRows = kSums / 2;
  static constexpr int kWide = kSums / 6;
  static constexpr int kMostVectors = Decoder::kHasScales ? min(8, kPanelWidth / kLanes) : 4;

  struct Shape {
    void (*multiply)(const MicroKernelJob&, Prefetcher&);
    int columns;
  };

  /// The tile for kRows with kLeft vectors to go.
  template <int kRows, int kLeft>
  /// The register tile for kRows rows, when kLeft vectors of columns remain.
  static constexpr Shape shape() {
    constexpr int kRegisters = kSumRegisters * 4 / 3;
    constexpr int kWidest = min(min(kSums / kRows, (kRegisters - 1) / (kRows + 1)), kMostVectors);
    // Scaled weights are rarely narrow, so they have few widths. With few rows, the dot's latency
    // would leave a narrow tile no faster.
    constexpr int kWhole = std::bit_floor<unsigned>(kWidest);
    constexpr int kVectors = !Decoder::kHasScales
                                 ? (kWidest == 3 && kLeft == 4 ? 2 : min(kWidest, kLeft))
                             : 2 * kLeft <= kWhole && kRows * kWhole > 8 ? kWhole / 2
                                                                         : kWhole;
    return {RegisterTile<Dot, Decoder, kRows, kVectors>::multiply, kVectors * kLanes};
  }

  static constexpr auto kShapes = [] {
    struct {
      Shape by_size[kMostRows][kMostVectors];
      int tallest[kWide + 1];  // by vectors
    } shapes{};
    for_each_index<kMostRows * kMostVectors>([&]<int kIndex>() {
      shapes.by_size[kIndex / kMostVectors][kIndex % kMostVectors] =
          shape<kIndex / kMostVectors + 1, kIndex % kMostVectors + 1>();
    });
    for (int vectors = 0; vectors <= kWide; ++vectors)
      shapes.tallest[vectors] = kSums / max(vectors, 2);
    return shapes;
  }();

  CUBEMM_INLINE const Shape& shape_at(int64_t height, int64_t col) const {
    const auto left =
        static_cast<uint64_t>(min(job_.columns - col, kPanelWidth - col % kPanelWidth));
    return kShapes.by_size[height - 1][min<uint64_t>((left - 1) / kLanes, kMostVectors - 1)];
  }

  /// Tiles of scaled weights may be wider than the columns that are left, so they start on a
  /// multiple of their width, to end within their panel.
  CUBEMM_INLINE int64_t first_column(int64_t height) const {
    if constexpr (!Decoder::kHasScales) return job_.first_column;
    return job_.first_column & -kShapes.by_size[height - 1][kMostVectors - 1].columns;
  }

  const MultiplyJob& job_;
  // Tiles of nearly equal height.
  int64_t count_ = 1;
  int64_t shorter_ = job_.rows;
  int64_t taller_ = 0;
};

}  // namespace
}  // namespace cubemm::cpu
