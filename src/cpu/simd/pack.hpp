// Rows of weights into a panel; PanelLayout describes the result.
#pragma once

#include "cpu/simd/convert.hpp"
#include "cpu/simd/copy.hpp"
#include "cpu/simd/prefetch.hpp"
#include "cpu/simd/survey.hpp"

namespace cubemm::cpu {
namespace {

/// Where a panel's words go. Blocks of kBlockWords are followed by their scales; 0 means dense.
template <int kBlockWords>
struct WordRows {
  uint8_t* data;
  int64_t word_stride;
  int64_t columns;  // a multiple of 16
  int64_t count;
  uint32_t flip;

  CUBEMM_INLINE uint8_t* at(int64_t word) const {
    if constexpr (kBlockWords == 0) {
      return data + word * word_stride;
    } else {
      return data + word * word_stride + word / kBlockWords * (word_stride / 4);
    }
  }
};

/// One vector from each of kLanes rows, with zeros beyond `rows` and `bytes`.
CUBEMM_INLINE void load_square(U32 (&square)[kLanes], const uint8_t* from, int64_t stride,
                               int64_t rows, int64_t bytes) {
  if (rows >= kLanes && bytes >= kVectorBytes) [[likely]] {
    CUBEMM_UNROLL
    for (int i = 0; i < kLanes; ++i, from += stride) {
      square[i] = load<U32>(from);
      keep_pointer(from);
    }
    return;
  }
  const int64_t count = min<int64_t>(max<int64_t>(bytes, 0), kVectorBytes);
  CUBEMM_UNROLL
  for (int i = 0; i < kLanes; ++i, from += stride) {
    keep_pointer(from);
    square[i] = i < rows ? load_first(from, count) : U32{};
  }
}

/// Rows that are contiguous along K, `bytes` long. Beyond them lie zeros.
template <int kBlockWords>
void pack_rows(const ConstView& shared_rows, int64_t bytes, const WordRows<kBlockWords> to,
               Prefetcher& prefetcher) {
  const ConstView rows = shared_rows;
  const int64_t columns = to.columns;
  for (int64_t col = 0; col < columns; col += kLanes) {
    for (int64_t word = 0; word < to.count; word += kLanes) {
      prefetcher.step();
      U32 square[kLanes];
      load_square(square, rows.data + col * rows.row_stride + 4 * word, rows.row_stride,
                  rows.rows - col, bytes - 4 * word);
      transpose(square);
      uint8_t* target = to.at(word) + 4 * col;
      CUBEMM_UNROLL
      for (int i = 0; i < kLanes; ++i, target += to.word_stride) {
        if (word + i >= to.count) break;
        if constexpr (kBlockWords != 0) {
          if (i != 0 && i % kBlockWords == 0) target += columns;
        }
        store(target, square[i] ^ to.flip);
      }
    }
  }
}

/// Interleaves kDepth vectors, each of one k, into the words of as many times kLanes columns.
template <int kDepth>
CUBEMM_INLINE void interleave(U32* x) {
  if constexpr (kDepth > 1) {
    CUBEMM_UNROLL
    for (int i = 0; i < kDepth; ++i) x[i] = deal<kDepth>(x[i]);
    zip_pieces<std::conditional_t<kDepth == 2, U16, U8>, kDepth>(x);
  }
}

/// Rows that lie side by side, with kDepth units to a word and `units` along K.
template <int kDepth, int kBlockWords>
void pack_columns(const ConstView& shared_rows, int64_t units, const WordRows<kBlockWords> to,
                  Prefetcher& prefetcher) {
  constexpr int64_t kUnit = 4 / kDepth;
  const ConstView rows = shared_rows;
  const int64_t columns = to.columns;
  const auto pack_words = [&](int64_t first, int64_t last, auto is_whole) CUBEMM_LAMBDA {
    for (int64_t word = first; word < last; ++word) {
      prefetcher.step();
      const uint8_t* from = rows.data + word * kDepth * rows.col_stride;
      uint8_t* target = to.at(word);
      CUBEMM_UNROLL
      for (int col = 0; col < kPanelWidth; col += kDepth * kLanes) {
        if (!is_whole && col >= columns) break;
        const int64_t bytes = min<int64_t>(max<int64_t>(rows.rows - col, 0) * kUnit, kVectorBytes);
        U32 x[kDepth];
        CUBEMM_UNROLL
        for (int i = 0; i < kDepth; ++i) {
          const uint8_t* source = from + i * rows.col_stride + col * kUnit;
          x[i] = is_whole                    ? load<U32>(source)
                 : word * kDepth + i < units ? load_first(source, bytes)
                                             : U32{};
        }
        interleave<kDepth>(x);
        CUBEMM_UNROLL
        for (int i = 0; i < kDepth; ++i) {
          if (!is_whole && col + i * kLanes >= columns) break;
          store(target + 4 * col + i * kVectorBytes, kDepth == 4 ? x[i] ^ to.flip : x[i]);
        }
      }
    }
  };
  const int64_t whole = rows.rows == kPanelWidth ? units / kDepth : 0;
  pack_words(0, whole, std::true_type{});
  pack_words(whole, to.count, std::false_type{});
}

/// Fetches `ahead` while `rows` are packed into `words` words.
CUBEMM_INLINE Prefetcher prefetcher_for(const Lookahead& ahead, const ConstView& rows,
                                        int64_t words) {
  const int64_t steps = rows.col_stride == storage_bytes(rows.type, 1)
                            ? round_up(rows.rows, kStripWidth) / kLanes * ceil_div(words, kLanes)
                            : ceil_div(rows.rows, kPanelWidth) * words;
  return {ahead, rows.groups * steps};
}

template <int kBlockWords>
CUBEMM_INLINE void pack_codes(const ConstView& rows, const WordRows<kBlockWords>& to,
                              Prefetcher& ahead) {
  const int64_t unit = storage_bytes(rows.type, 1);
  const int64_t bytes = storage_bytes(rows.type, rows.cols);
  if (rows.col_stride == unit) return pack_rows(rows, bytes, to, ahead);
  if (rows.row_stride == unit || rows.rows == 1) {
    if constexpr (kBlockWords == 0) {
      if (unit == 4) return pack_columns<1>(rows, rows.cols, to, ahead);
      if (unit == 2) return pack_columns<2>(rows, rows.cols, to, ahead);
    }
    return pack_columns<4>(rows, bytes, to, ahead);
  }
  // Neither axis is contiguous, so gather pieces whose rows are.
  constexpr int64_t kPiece = 256;
  uint8_t gathered[kPanelWidth * kPiece];
  const DType type = unit == 1 ? DType::kInt8 : rows.type;
  for (int64_t first = 0; first < 4 * to.count; first += kPiece) {
    const int64_t count = min(kPiece, max<int64_t>(bytes - first, 0));
    const View piece{gathered, type, 1, rows.rows, count / unit, 0, kPiece, unit};
    copy_matrix({rows.data + first / unit * rows.col_stride, type, 1, rows.rows, piece.cols, 0,
                 rows.row_stride, rows.col_stride},
                piece);
    pack_rows<kBlockWords>(piece, count,
                           {to.at(first / 4), to.word_stride, to.columns,
                            min(kPiece / 4, to.count - first / 4), to.flip},
                           ahead);
  }
}

template <DType kFormat>
ExponentRange pack_mx(const PackJob& job) {
  constexpr int kWords = bit_width(kFormat);
  const ConstView& elements = job.elements;
  const int64_t blocks = block_count(elements.cols);
  const PanelLayout layout(kFormat, elements.rows, elements.cols);
  const WordRows<kWords> words{job.panel + layout.codes, layout.word_stride, layout.word_stride / 4,
                               blocks * kWords, 0};
  Prefetcher ahead = prefetcher_for(job.ahead, elements, words.count);
  pack_codes(elements, words, ahead);
  if (kWords == 4 && elements.cols % 2 != 0) {
    // The last byte's high nibble lies past K and may hold anything.
    uint8_t* last = words.at(elements.cols / 8) + elements.cols / 2 % 4;
    for (int64_t col = 0; col < elements.rows; ++col) last[4 * col] &= 0x0f;
  }

  fetch_rows(job.scales_ahead, 0, job.scales_ahead.rows);
  uint8_t* scales = words.data + layout.scales;
  const int64_t padding = layout.word_stride / 4 - elements.rows;
  for (int64_t block = 0; padding != 0 && block < blocks; ++block) {
    std::memset(scales + block * layout.block_stride + elements.rows, kScaleBias, padding);
  }
  copy_matrix(job.scales,
              {scales, DType::kE8M0, 1, elements.rows, blocks, 0, 1, layout.block_stride});
  return PanelSurvey<kFormat>(job.panel, layout, blocks).run();
}

inline void pack_dense(const PackJob& job) {
  const ConstView& all = job.elements;
  const PanelLayout layout(all.type, all.rows, all.cols);
  WordRows<0> words{job.panel, layout.word_stride, 0, PanelLayout::word_count(all.type, all.cols),
                    all.type == DType::kInt8 ? kInt8Flip : 0};
  Prefetcher ahead = prefetcher_for(job.ahead, all, words.count);
  ConstView rows = all;
  for (int64_t group = 0; group < all.groups; ++group) {
    for (int64_t first = 0; first < all.rows; first += kPanelWidth, words.data += layout.bytes) {
      rows.data = all.data + group * all.group_stride + first * all.row_stride;
      rows.rows = min<int64_t>(kPanelWidth, all.rows - first);
      words.columns = round_up(rows.rows, kStripWidth);
      pack_codes(rows, words, ahead);
    }
  }
}

inline ExponentRange pack_panel(const PackJob& job) {
  ExponentRange range;
  if (!is_mx(job.elements.type)) pack_dense(job);
  with_format(job.elements.type, [&]<DType kFormat>() { range = pack_mx<kFormat>(job); });
  return range;
}

}  // namespace
}  // namespace cubemm::cpu
