// The documents' layout patterns and their traits.
#pragma once

#include <type_traits>

#include "cubemm/ascend/tensor/layout.hpp"

namespace cubemm {

enum class Storage : uint8_t {
  kStrided,
  kFractal,
  kPaired,  // MX scales as [ceil(K / 64), rows, 2]
};

/// A storage order of a matrix, or of its transpose.
struct Pattern {
  Storage storage = Storage::kStrided;
  bool transposed = false;

  /// `leading` is the stride between the rows of strided storage; 0 packs them into whole bytes.
  Layout layout(DType type, int64_t rows, int64_t cols, int64_t leading = 0) const;
  /// The elements from one matrix of a batch to the next.
  int64_t size(DType type, int64_t rows, int64_t cols) const;
};

template <Storage kStorage, bool kTransposed>
struct LayoutPattern {
  static constexpr Pattern kPattern{kStorage, kTransposed};
};

struct NDLayoutPtn : LayoutPattern<Storage::kStrided, false> {};
struct DNLayoutPtn : LayoutPattern<Storage::kStrided, true> {};
struct NZLayoutPtn : LayoutPattern<Storage::kFractal, false> {};
struct ZNLayoutPtn : LayoutPattern<Storage::kFractal, true> {};
using NDExtLayoutPtn = NDLayoutPtn;
using DNExtLayoutPtn = DNLayoutPtn;

/// Scales of A, as [M, scale_count(K)]: stored [M, K / 64, 2], or transposed [K / 64, M, 2].
using ScaleANDLayoutPtn = NDLayoutPtn;
struct ScaleADNLayoutPtn : LayoutPattern<Storage::kPaired, false> {};
/// Scales of B, as [scale_count(K), N]: stored [K / 64, N, 2], or transposed [N, K / 64, 2].
struct ScaleBNDLayoutPtn : LayoutPattern<Storage::kPaired, true> {};
using ScaleBDNLayoutPtn = DNLayoutPtn;

/// The scales along K, in whole pairs.
constexpr int64_t scale_count(int64_t k) { return round_up(block_count(k), 2); }

/// The scales of a transposed operand are transposed too.
constexpr Pattern scale_a_pattern(Pattern a) {
  return a.transposed ? ScaleADNLayoutPtn::kPattern : ScaleANDLayoutPtn::kPattern;
}
constexpr Pattern scale_b_pattern(Pattern b) {
  return b.transposed ? ScaleBDNLayoutPtn::kPattern : ScaleBNDLayoutPtn::kPattern;
}

template <class Ptn>
struct IsTrans : std::bool_constant<Ptn::kPattern.transposed> {};
template <class Ptn>
struct IsWeightNz : std::bool_constant<Ptn::kPattern.storage == Storage::kFractal> {};

/// Makes row r of a strided layout lie at row (r / slice_m) * source_stride + r % slice_m.
Layout with_sliced_rows(Layout layout, int64_t slice_m, int64_t source_stride);

}  // namespace cubemm
