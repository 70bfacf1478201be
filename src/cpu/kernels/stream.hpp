// Dense products for few rows, with the micro-kernel's order of additions. Weights go from memory
// into registers and are packed there: storing them would leave memory idle while they are used.
#pragma once

#include "cpu/kernels/micro_kernel.hpp"
#include "cpu/kernels/pack.hpp"
#include "cpu/tuning.hpp"

namespace cubemm::cpu {
namespace {

template <class Dot, DType kType>
class WeightStream {
 public:
  static void multiply(const AsStoredJob& job) {
    const ConstView& b = job.b;
    for (int64_t row = 0; row < job.rows; ++row) {
      const auto offset = job.row_offsets != nullptr ? as<uint32_t>(job.row_offsets[row]) : 0;
      for (int64_t col = 0; col < b.rows; col += kLanes) {
        float* total = job.totals + row * job.totals_stride + col;
        store(total, (job.accumulate ? load<U32>(total) : U32{}) + offset);
      }
    }
    if (b.col_stride == kUnit) {
      from_nk(job);
    } else if constexpr (Dot::kSteps == Dot::kBlockLength && kDepth > 1) {
      from_kn_widening(job);
    } else {
      from_kn(job);
    }
    for (int64_t row = 0; job.factor != 1 && row < job.rows; ++row) {
      for (int64_t col = 0; col < b.rows; col += kLanes) {
        float* total = job.totals + row * job.totals_stride + col;
        store(total, times_factor(load<F32>(total), job.factor));
      }
    }
  }

 private:
  using Decoder = typename Dot::template Decoder<kType>;
  using Square = U32[kLanes];
  static constexpr int kUnit = bit_width(kType) / 8;
  static constexpr int kDepth = 4 / kUnit;
  static constexpr uint32_t kFlip = kType == DType::kInt8 ? kInt8Flip : 0;

  /// Each memory row is a column of the output.
  [[gnu::noinline]] static void from_nk(const AsStoredJob job) {
    const int64_t words = PanelLayout::word_count(kType, job.b.cols);
    for_each_square(job.b.data, job.b.rows, job.b.row_stride, job.b.cols * kUnit,
                    [&](int64_t col, int64_t byte, Square& square) CUBEMM_LAMBDA {
                      transpose(square);
                      add<Decoder, kLanes, 1>(job, square, col, byte / 4, words - byte / 4);
                    });
  }

  /// Each memory row is one k.
  [[gnu::noinline]] static void from_kn(const AsStoredJob job) {
    const int64_t words = PanelLayout::word_count(kType, job.b.cols);
    for_each_square(job.b.data, job.b.cols, job.b.col_stride, job.b.rows * kUnit,
                    [&](int64_t k, int64_t byte, Square& square) CUBEMM_LAMBDA {
                      CUBEMM_UNROLL
                      for (int i = 0; i < kLanes; i += kDepth) interleave<kDepth>(square + i);
                      for_each_index<kDepth>([&]<int kPart>() CUBEMM_LAMBDA {
                        const int64_t col = byte / kUnit + kPart * kLanes;
                        if (col >= job.b.rows) return;
                        add<Decoder, kLanes / kDepth, kDepth>(job, square + kPart, col, k / kDepth,
                                                              words - k / kDepth);
                      });
                    });
  }

  /// The same where the dot takes one k at a time, so nothing needs interleaving.
  [[gnu::noinline]] static void from_kn_widening(const AsStoredJob job) {
    // Other kernels add the zero that pads a word, which turns a sum of -0 into +0.
    const int64_t count = round_up(job.b.cols, kDepth);
    for_each_square(
        job.b.data, job.b.cols, job.b.col_stride, job.b.rows * kUnit,
        [&](int64_t k, int64_t byte, Square& square) CUBEMM_LAMBDA {
          for (int64_t part = 0; part < kVectorBytes && byte + part < job.b.rows * kUnit;
               part += kVectorBytes / kDepth) {
            Square wide;
            CUBEMM_UNROLL
            for (int i = 0; i < kLanes; ++i) {
              wide[i] =
                  Dot::template widen<kType>(reinterpret_cast<const uint8_t*>(square + i) + part);
            }
            add<Decoded, kLanes, 1>(job, wide, (byte + part) / kUnit, k, count - k);
          }
        });
  }

  /// Reads kLanes memory rows at once, with zeros beyond the edges.
  template <class Visit>
  CUBEMM_INLINE static void for_each_square(const uint8_t* data, int64_t count, int64_t stride,
                                            int64_t bytes, Visit visit) {
    constexpr int64_t kAhead = kernels::kStreamAheadBytes;
    const int64_t whole_bytes = round_up(bytes, kVectorBytes);
    const uint8_t* ahead = data + kAhead / whole_bytes * kLanes * stride;
    int64_t ahead_byte = kAhead % whole_bytes;
    const auto fetch_lines = [stride](const uint8_t* line) CUBEMM_LAMBDA {
      CUBEMM_UNROLL
      for (int i = 0; i < kLanes; ++i, line += stride) {
        fetch(line);
        keep_pointer(line);
      }
    };
    for (int64_t first = 0; first < count; first += kLanes, data += kLanes * stride) {
      for (int64_t byte = 0; byte < bytes; byte += kVectorBytes) {
        fetch_lines(ahead + ahead_byte);
        ahead_byte += kVectorBytes;
        if (ahead_byte == whole_bytes) {
          if (stride != bytes) fetch_lines(ahead + bytes - 1);  // an unaligned row has one more
          ahead_byte = 0;
          ahead += kLanes * stride;
        }
        Square square;
        load_square(square, data + byte, stride, count - first, bytes - byte);
        visit(first, byte, square);
      }
    }
  }

  /// Adds up to kWords words, kApart apart, to every row's totals at `col`.
  template <class Chosen, int kWords, int kApart>
  CUBEMM_INLINE static void add(const AsStoredJob& job, const U32* words, int64_t col,
                                int64_t first_word, int64_t count) {
    const int64_t stride = job.a.row_stride;
    const uint8_t* a = job.a.data + 4 * Chosen::kParts * first_word;
    float* totals = job.totals + col;
    int64_t left = job.rows;
    const auto add_rows = [&]<int kRows, bool kIsWhole>() CUBEMM_LAMBDA {
      for (; left >= kRows;
           left -= kRows, a += kRows * stride, totals += kRows * job.totals_stride) {
        typename Dot::Sum sums[kRows];
        for_each_index<kRows>([&]<int kRow>() CUBEMM_LAMBDA {
          sums[kRow] = load<typename Dot::Sum>(totals + kRow * job.totals_stride);
        });
        for_each_index<kWords * Chosen::kParts>([&]<int kStep>() CUBEMM_LAMBDA {
          constexpr int kWord = kStep / Chosen::kParts;
          if (!kIsWhole && kWord >= count) return;
          const U32 weights =
              Chosen::template decode<kStep % Chosen::kParts>(words[kWord * kApart] ^ kFlip, U32{});
          for_each_index<kRows>([&]<int kRow>() CUBEMM_LAMBDA {
            Dot::add(sums[kRow], weights,
                     splat<U32>(load<uint32_t>(a + kRow * stride + 4 * kStep)));
          });
        });
        for_each_index<kRows>([&]<int kRow>() CUBEMM_LAMBDA {
          store(totals + kRow * job.totals_stride, sums[kRow]);
        });
      }
    };
    if (count >= kWords) add_rows.template operator()<4, true>();
    add_rows.template operator()<1, false>();
  }
};

}  // namespace
}  // namespace cubemm::cpu
