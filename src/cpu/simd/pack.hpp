// Checkpoint rows into strips; StripLayout describes the result.
#pragma once

#include "cpu/simd/convert.hpp"
#include "cpu/simd/prefetch.hpp"

namespace cubemm::cpu {
namespace {

/// Up to 16 rows of bytes, which read as `padding` outside their extent.
struct ByteRows {
  const uint8_t* data;
  int64_t rows;
  int64_t bytes;
  int64_t row_stride;
  int64_t byte_stride;
  uint8_t padding;
};

/// Transposes 16 rows of 16 lanes.
template <class Vector>
CUBEMM_INLINE void transpose_square(const uint8_t* from, int64_t row_stride, uint8_t* to) {
  constexpr int kLength = kLengthOf<Vector>;
  constexpr int kLaneBytes = sizeof(Vector) / kLength;
  for (int row = 0; row < kStripWidth; row += kLength) {
    for (int lane = 0; lane < kStripWidth; lane += kLength) {
      Vector square[kLength];
      CUBEMM_UNROLL
      for (int i = 0; i < kLength; ++i) {
        square[i] = load<Vector>(from + (row + i) * row_stride + lane * kLaneBytes);
      }
      transpose(square);
      CUBEMM_UNROLL
      for (int i = 0; i < kLength; ++i) {
        store(to + ((lane + i) * kStripWidth + row) * kLaneBytes, square[i]);
      }
    }
  }
}

/// Writes `length` bytes of each of 16 rows as [lane][row].
template <class Vector>
void interleave_rows(ByteRows source, int64_t length, uint8_t* to, Lookahead ahead) {
  constexpr int64_t kSide = kStripWidth * sizeof(Vector) / kLengthOf<Vector>;
  Prefetcher prefetcher(ahead, ceil_div(length, kSide));
  for (int64_t next = 0; next < length; next += kSide) {
    prefetcher.step();
    // The last square overlaps the one before, and so needs no padding.
    const int64_t first = max<int64_t>(0, min(next, length - kSide));
    const uint8_t* from = source.data + first * source.byte_stride;
    if (source.rows == kStripWidth && source.byte_stride == 1 && first + kSide <= source.bytes) {
      transpose_square<Vector>(from, source.row_stride, to + first * kStripWidth);
      continue;
    }
    uint8_t gathered[kStripWidth * kSide];
    uint8_t square[kStripWidth * kSide];
    std::memset(gathered, source.padding, sizeof gathered);
    const int64_t count = min(kSide, source.bytes - first);
    for (int64_t row = 0; row < source.rows; ++row, from += source.row_stride) {
      if (source.byte_stride == 1) {
        std::memcpy(gathered + row * kSide, from, count);
      } else {
        for (int64_t i = 0; i < count; ++i)
          gathered[row * kSide + i] = from[i * source.byte_stride];
      }
    }
    transpose_square<Vector>(gathered, kSide, square);
    std::memcpy(to + first * kStripWidth, square, min(kSide, length) * kStripWidth);
  }
}

/// Looks over a strip once its codes and scales are in place.
template <DType kFormat>
class StripSurvey {
 public:
  StripSurvey(uint8_t* strip, int64_t blocks)
      : strip_(strip), blocks_(blocks), layout_(kFormat, blocks) {}

  void run() const {
    ExponentRange range = scale_range();
    if (range.low < kScaleBias - kUsualScales || range.high > kScaleBias + kUsualScales) {
      neutralise_zero_blocks();
      range = scale_range();
    }
    const bool has_special = mark_plain_blocks() || range.high == kNanScale;
    ExponentRange values;
    values.include(range.low - kScaleBias + kElement.unit_exponent(),
                   has_special ? ExponentRange::kInfinite
                               : range.high - kScaleBias + kElement.max_exponent + 2);
    store(strip_ + layout_.range, values);
  }

 private:
  static constexpr MxFormat kElement = mx_format(kFormat);
  static constexpr int kUsualScales = 48;
  static constexpr int kBlockBytes = StripLayout(kFormat, 0).block_bytes;

  ExponentRange scale_range() const {
    auto low = splat<U8x16>(uint8_t{kNanScale});
    U8x16 high{};
    for (int64_t block = 0; block < blocks_; ++block) {
      const auto scales = load<U8x16>(strip_ + layout_.scales + block * kStripWidth);
      low = min(low, scales);
      high = max(high, scales);
    }
    return {reduce_min(low)[0], reduce_max(high)[0]};
  }

  /// Quantisers give an all-zero block the lowest scale, which must not force the careful path.
  void neutralise_zero_blocks() const {
    constexpr uint32_t kMagnitudes = kElement.twos_complement ? 0xffffffff
                                     : kElement.bits == 4     ? 0x77777777
                                                              : 0x7f7f7f7f;
    for (int64_t block = 0; block < blocks_; ++block) {
      for (int col = 0; col < kStripWidth; col += kLanes) {
        U32 codes{};
        for (int byte = 4 * col; byte < kBlockBytes; byte += kCacheLine) {
          codes |= load<U32>(strip_ + block * kBlockBytes + byte);
        }
        uint8_t* at = strip_ + layout_.scales + block * kStripWidth + col;
        const U32 scales = widen_bytes(at);
        store_bytes(at, ((codes & kMagnitudes) == 0) & (scales != kNanScale) ? kScaleBias : scales);
      }
    }
  }

  /// Returns whether any element is infinite or NaN.
  bool mark_plain_blocks() const {
    if constexpr (kElement.is_integral()) return false;
    constexpr uint8_t kExponentField = 0x80 - (1 << kElement.mantissa_bits);
    U8 largest{};
    for (int64_t block = 0; block < blocks_; ++block) {
      auto smallest = splat<U8>(uint8_t{0xff});
      CUBEMM_UNROLL
      for (int byte = 0; byte < kBlockBytes; byte += kVectorBytes) {
        const U8 magnitudes = load<U8>(strip_ + block * kBlockBytes + byte) & 0x7f;
        smallest = min(smallest, magnitudes);
        largest = max(largest, magnitudes);
      }
      strip_[layout_.plain + block] = any_zero_byte(smallest & kExponentField) ? 0 : 1;
    }
    return any_zero_byte(as<U8>(largest <= uint8_t{kElement.largest_code}));
  }

  uint8_t* strip_;
  int64_t blocks_;
  StripLayout layout_;
};

inline void pack_strip(const PackJob& job) {
  const ConstView& elements = job.elements;
  const int64_t blocks = block_count(elements.cols);
  const StripLayout layout(elements.type, blocks);
  const int64_t row_bytes = storage_bytes(elements.type, elements.cols);
  interleave_rows<U32>(
      {elements.data, elements.rows, row_bytes, elements.row_stride, elements.col_stride, 0},
      layout.scales / kStripWidth, job.strip, job.ahead);
  interleave_rows<U8x16>({job.scales.data, elements.rows, blocks, job.scales.row_stride,
                          job.scales.col_stride, kScaleBias},
                         blocks, job.strip + layout.scales, {});
  if (bit_width(elements.type) == 4 && elements.cols % 2 != 0) {
    // The last byte's high nibble lies past K and may hold anything.
    uint8_t* last = job.strip + (row_bytes - 1) / 4 * kCacheLine + (row_bytes - 1) % 4;
    for (int col = 0; col < kStripWidth; ++col) last[4 * col] &= 0x0f;
  }
  with_format(elements.type,
              [&]<DType kFormat>() { StripSurvey<kFormat>(job.strip, blocks).run(); });
}

}  // namespace
}  // namespace cubemm::cpu
