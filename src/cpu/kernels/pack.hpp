// Packs rows of weights into panels; PanelLayout describes the result.
#pragma once

#include "cpu/kernels/convert.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/panel_header.hpp"
#include "cpu/kernels/prefetch.hpp"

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

/// Calls `take(i, words)` with word i of kLanes rows, for the first `count` words up to kMost. A
/// smaller kMost saves shuffles.
template <int kMost, class Take>
CUBEMM_INLINE void transpose_words(const uint8_t* from, int64_t stride, int64_t rows, int64_t bytes,
                                   int64_t count, Take take) {
  if constexpr (kMost > 4) {
    if (count <= kMost / 2)
      return transpose_words<kMost / 2>(from, stride, rows, bytes, count, take);
  }
  U32 square[kLanes];
  load_square(square, from, stride, rows, bytes);
  transpose(square);
  CUBEMM_UNROLL
  for (int i = 0; i < kMost; ++i) {
    if (i >= count) break;
    take(i, square[i]);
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
      uint8_t* target = to.at(word) + 4 * col;
      transpose_words<kLanes>(rows.data + col * rows.row_stride + 4 * word, rows.row_stride,
                              rows.rows - col, bytes - 4 * word, to.count - word,
                              [&](int i, U32 words) CUBEMM_LAMBDA {
                                if constexpr (kBlockWords != 0) {
                                  if (i != 0 && i % kBlockWords == 0) target += columns;
                                }
                                store(target, words ^ to.flip);
                                target += to.word_stride;
                              });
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

/// Transposed weights, whose rows are neighbours in memory, with kDepth units to a word and `units`
/// along K.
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
CUBEMM_INLINE Prefetcher prefetcher_for(const PrefetchRange& ahead, const ConstView& rows,
                                        int64_t words) {
  const int64_t steps = rows.col_stride == unit_bytes(rows.type)
                            ? round_up(rows.rows, kLineColumns) / kLanes * ceil_div(words, kLanes)
                            : ceil_div(rows.rows, kPanelWidth) * words;
  return {ahead, rows.groups * steps};
}

template <int kBlockWords>
CUBEMM_INLINE void pack_codes(const ConstView& rows, const WordRows<kBlockWords>& to,
                              Prefetcher& ahead) {
  const int64_t unit = unit_bytes(rows.type);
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

/// Into rows of `columns` scales, `stride` apart. Columns past the last row get a scale of 1.
inline void pack_scales(const ConstView& shared_scales, int64_t columns, uint8_t* to,
                        int64_t stride) {
  const ConstView scales = shared_scales;
  // Rows of a few scales are quickest as words, which copy_matrix would take apart.
  if (scales.col_stride != 1 || scales.cols < 3 || scales.cols >= 16) {
    for (int64_t block = 0; scales.rows < columns && block < scales.cols; ++block) {
      std::memset(to + block * stride + scales.rows, kScaleBias, columns - scales.rows);
    }
    return copy_matrix(scales, {to, DType::kE8M0, 1, scales.rows, scales.cols, 0, 1, stride});
  }
  for (int64_t col = 0; col < columns; col += kLanes) {
    const auto exists = lane_numbers() < static_cast<int32_t>(scales.rows - col);
    transpose_words<4>(
        scales.data + col * scales.row_stride, scales.row_stride, scales.rows - col, scales.cols,
        ceil_div(scales.cols, 4), [&](int word, U32 four) CUBEMM_LAMBDA {
          four = exists ? four : kScaleBias * 0x01010101U;
          for (int64_t block = 4L * word; block < min<int64_t>(4L * word + 4, scales.cols);
               ++block, four >>= 8) {
            store_bytes(to + block * stride + col, four);
          }
        });
  }
}

/// Calls `pack(first, rows, panel, ahead)` with each panel's rows.
template <class Pack>
CUBEMM_INLINE void for_each_panel(const PackJob& job, const PanelLayout& layout, int64_t words,
                                  Pack pack) {
  const ConstView& all = job.elements;
  Prefetcher ahead = prefetcher_for(job.ahead, all, words);
  ConstView rows = all;
  uint8_t* panel = job.panel;
  for (int64_t group = 0; group < all.groups; ++group) {
    for (int64_t first = 0; first < all.rows; first += kPanelWidth, panel += layout.bytes) {
      rows.data = all.data + group * all.group_stride + first * all.row_stride;
      rows.rows = min<int64_t>(kPanelWidth, all.rows - first);
      pack(first, rows, panel, ahead);
    }
  }
}

/// Writes the elements and scales of one panel. Its rows start at row `first` of the job's.
template <DType kFormat>
CUBEMM_INLINE void pack_mx_blocks(const PackJob& job, int64_t first, const ConstView& rows,
                                  const PanelLayout& layout, uint8_t* panel, Prefetcher& ahead) {
  constexpr int kWords = bit_width(kFormat);
  const int64_t k = rows.cols;
  const int64_t columns = layout.word_stride / 4;
  const WordRows<kWords> words{panel + layout.codes, layout.word_stride, columns,
                               block_count(k) * kWords, 0};
  pack_codes(rows, words, ahead);
  if (kWords == 4 && k % 2 != 0) {
    // The last byte's high nibble lies past K and may hold anything.
    uint8_t* last = words.at(k / 8);
    for (int64_t col = 0; col < columns; col += kLanes) {
      store(last + 4 * col, load<U32>(last + 4 * col) & ~(0xf0U << k / 2 % 4 * 8));
    }
  }
  if (first == 0) fetch_rows(job.scales_ahead, 0, job.scales_ahead.rows);
  ConstView scales = job.scales;
  scales.data += first * scales.row_stride;
  scales.rows = rows.rows;
  pack_scales(scales, columns, words.data + layout.scales, layout.block_stride);
}

template <DType kFormat>
void pack_scaled(const PackJob& job) {
  const int64_t blocks = block_count(job.elements.cols);
  const PanelLayout layout(kFormat, job.elements.rows, job.elements.cols);
  for_each_panel(job, layout, blocks * bit_width(kFormat),
                 [&](int64_t first, const ConstView& rows, uint8_t* panel, Prefetcher& ahead)
                     CUBEMM_LAMBDA {
                       if constexpr (is_gguf(kFormat)) {
                         pack_gguf_blocks<kFormat>(rows, layout, panel, ahead);
                       } else {
                         pack_mx_blocks<kFormat>(job, first, rows, layout, panel, ahead);
                       }
                       PanelHeader<kFormat>(panel, layout, blocks).write();
                     });
}

inline void pack_dense(const PackJob& job) {
  const DType type = job.elements.type;
  const PanelLayout layout(type, job.elements.rows, job.elements.cols);
  const int64_t count = PanelLayout::word_count(type, job.elements.cols);
  for_each_panel(job, layout, count,
                 [&](int64_t /*first*/, const ConstView& rows, uint8_t* panel, Prefetcher& ahead)
                     CUBEMM_LAMBDA {
                       pack_codes<0>(rows,
                                     {panel, layout.word_stride, round_up(rows.rows, kLineColumns),
                                      count, type == DType::kInt8 ? kInt8Flip : 0},
                                     ahead);
                     });
}

inline void pack_panel(const PackJob& job) {
  if (!has_scales(job.elements.type)) pack_dense(job);
  with_type<has_scales>(job.elements.type, [&]<DType kFormat>() { pack_scaled<kFormat>(job); });
}

}  // namespace
}  // namespace cubemm::cpu
