// The micro-kernel: one template that keeps an mr x nr tile of sums in registers while it runs
// along K. Output columns lie in the lanes and activations are broadcast, so each output adds its
// products in the same order whatever the tile's shape.
//
// A Dot, from dots.hpp, says how one kernel multiplies:
//   Sum, add(sum, weights, activations)
//   kSteps, kBlockLength, kBlockBytes   dot instructions, K and activation bytes for each block
//   takes_activations, takes_weights    the types for which it is exact
//   Decoder<type>                       see decode.hpp
//   kLayOut, lift(type)                 how activations are converted, and lifted
//   kMultipliesScales   finish multiplies the two operands' scales
//   kScalesBlocks       the activations have a scale for each block
//   start(block), load_scales<Scales>(scales), finish<Scales>(total, sum, scale, block)
//                       sum a block alone and add it to the total, times the scales that are left.
//                       They serve where kScalesBlocks is set or the decoder defers its scale
//   kTakesWholeBlocks   its loop over a block is unrolled
//   kNative             the activations that it takes as they are
//   kDecodingSums       the sums that fit in registers beside a decoder
//   kMostDecodingRows   beyond this, decoding once into memory beats decoding for each tile
#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/decode.hpp"
#include "cpu/kernels/prefetch.hpp"

namespace cubemm::cpu {
namespace {

/// The micro-kernel prefetches once for this many words of dense weights, or for each scaled block.
inline constexpr int kStepWords = 8;

struct MicroKernelJob {
  Activations a;
  Panel b;
  int64_t words;
  const uint8_t* from;  // totals to add to, or null
  int64_t from_stride;
  uint8_t* to;
  int64_t to_stride;
  bool to_is_bf16;
  float factor;  // multiplies float sums as they are stored
  // With dense weights:
  int64_t to_columns;          // left in each row
  int64_t a_ahead;             // from this tile's activations to the next one's
  const int32_t* row_offsets;  // or null
};

/// Adding zero also gives one sign to a zero sum, whichever padding went into it.
CUBEMM_INLINE F32 times_factor(F32 sum, float factor) {
  return multiply_add(sum, splat<F32>(factor), F32{});
}

#if defined(CUBEMM_HAS_BF16_STORE)
template <class Dot>
inline constexpr bool kStoresBf16 = Dot::kScalesBlocks || std::is_same_v<typename Dot::Sum, F32>;
#else
template <class Dot>
inline constexpr bool kStoresBf16 = false;
#endif

template <class Dot, class Decoder, int kRows, int kVectors>
class RegisterTile {
 public:
  [[gnu::noinline]] static void multiply(const MicroKernelJob& job, Prefetcher& ahead) {
    Totals totals;
    RegisterTile tile(totals);
    tile.open(job);
    if constexpr (Decoder::kHasScales) {
      tile.add_blocks(job, ahead);
    } else {
      tile.add_words(job, ahead);
    }
    tile.close(job);
  }

 private:
  using Sum = typename Dot::Sum;
  using Scales = typename Decoder::Scales;
  static constexpr int kWords = Dot::kSteps / Decoder::kParts;
  static constexpr bool kSumsBlocks = Dot::kScalesBlocks || Decoder::kDefersScale;
  static constexpr bool kTotalsInMemory = kSumsBlocks && 2 * kRows * kVectors > kSumRegisters;
  using Total = std::conditional_t<kSumsBlocks, F32, Sum>;
  using Totals = F32[kRows][kVectors];

  CUBEMM_INLINE explicit RegisterTile(Totals& totals) : totals_(totals) {}

  /// Left to itself, the compiler would spill the blocks' sums instead.
  CUBEMM_INLINE void keep_totals_in_memory() {
    if constexpr (kTotalsInMemory) asm("" : "+m"(totals_));
  }

  /// With constant indexes from the start, the compiler keeps every sum in a register.
  template <class Body>
  CUBEMM_INLINE static void for_each_sum(Body body) {
    for_each_index<kRows * kVectors>(
        [&]<int kIndex>() CUBEMM_LAMBDA { body(kIndex / kVectors, kIndex % kVectors); });
  }

  CUBEMM_INLINE static bool all_normal(const uint8_t* flags) {
    if constexpr (std::is_same_v<Decoder, typename Decoder::ForNormals>) return true;
    constexpr int kLines = ceil_div(kVectors * kLanes, kLineColumns);
    uint32_t found = 0;
    std::memcpy(&found, flags, kLines);
    return found == 0x01010101U >> (32 - 8 * kLines);
  }

  CUBEMM_INLINE auto& total(int row, int v) {
    if constexpr (kSumsBlocks) {
      return totals_[row][v];
    } else {
      return sums_[row][v];
    }
  }

  CUBEMM_INLINE void open(const MicroKernelJob& job) {
    if (job.from != nullptr) {
      for_each_sum([&](int row, int v) CUBEMM_LAMBDA {
        total(row, v) = load<Total>(job.from + row * job.from_stride + v * kVectorBytes);
      });
    } else {
      for_each_sum([&](int row, int v) CUBEMM_LAMBDA { total(row, v) = Total{}; });
    }
    keep_totals_in_memory();
    if constexpr (Dot::kWeightFlip != 0) {
      if (job.row_offsets == nullptr) return;
      for_each_sum([&](int row, int v)
                       CUBEMM_LAMBDA { total(row, v) += as<uint32_t>(job.row_offsets[row]); });
    }
  }

  CUBEMM_INLINE void close(const MicroKernelJob& job) {
    constexpr int kLast = kVectors - 1;
    const int64_t stride = job.to_stride;
    const int64_t last_columns = job.to_columns - kLast * kLanes;
    uint8_t* const to = job.to;
    if constexpr (std::is_same_v<Total, F32>) {
      if (const float factor = job.factor; factor != 1) {
        for_each_sum([&](int row, int v)
                         CUBEMM_LAMBDA { total(row, v) = times_factor(total(row, v), factor); });
      }
    }
#if defined(CUBEMM_HAS_BF16_STORE)
    if constexpr (kStoresBf16<Dot>) {
      if (job.to_is_bf16) {
        return for_each_sum([&](int row, int v) CUBEMM_LAMBDA {
          store_bf16_sums(to + row * stride + v * kVectorBytes / 2, total(row, v),
                          Decoder::kHasScales || v < kLast ? kLanes : last_columns);
        });
      }
    }
#endif
    if (Decoder::kHasScales || last_columns >= kLanes) {
      for_each_sum([&](int row, int v) CUBEMM_LAMBDA {
        store(to + row * stride + v * kVectorBytes, total(row, v));
      });
      return;
    }
    for_each_sum([&](int row, int v) CUBEMM_LAMBDA {
      uint8_t* at = to + row * stride + v * kVectorBytes;
      v < kLast ? store(at, total(row, v))
                : store_first(at, as<U32>(total(row, v)), 4 * last_columns);
    });
  }

  /// `a_at(row, part)` gives the address of each activation.
  template <class Chosen, class Address>
  CUBEMM_INLINE void add_word(const uint8_t* codes, const U32 (&scales)[kVectors], Address a_at) {
    U32 words[kVectors];
    CUBEMM_UNROLL
    for (int v = 0; v < kVectors; ++v) words[v] = load<U32>(codes + v * kVectorBytes);
    for_each_index<Chosen::kParts>([&]<int kPart>() CUBEMM_LAMBDA {
      U32 weights[kVectors];
      CUBEMM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        weights[v] = Chosen::template decode<kPart>(words[v], scales[v]);
      }
      for_each_sum([&](int row, int v) CUBEMM_LAMBDA {
        Sum sum = sums_[row][v];
        Dot::add(sum, weights[v], splat<U32>(load<uint32_t>(a_at(row, kPart))));
        sums_[row][v] = sum;
      });
    });
  }

  /// Dense weights end on any word, and their activations may lie anywhere.
  CUBEMM_INLINE void add_words(const MicroKernelJob& job, Prefetcher& ahead) {
    // One pointer serves four rows, since there are too few registers for one each.
    constexpr int kShared = 4;
    const int64_t stride = job.a.row_stride;
    const int64_t step = job.a.step;
    const uint8_t* bases[ceil_div(kRows, kShared)];
    CUBEMM_UNROLL
    for (int row = 0; row < kRows; row += kShared) bases[row / kShared] = job.a.data + row * stride;
    const auto a_at = [&](int row, int part) CUBEMM_LAMBDA {
      return bases[row / kShared] + part * step + row % kShared * stride;
    };
    const uint8_t* codes = job.b.codes;
    const int64_t word_stride = job.b.word_stride;
    for (int64_t left = job.words; left > 0; left -= kStepWords) {
      ahead.step();
      const uint8_t* next = bases[0] + job.a_ahead;
      CUBEMM_UNROLL
      for (int row = 0; row < kRows; ++row, next += stride) fetch(next);
      CUBEMM_NO_UNROLL
      for (int64_t i = min<int64_t>(left, kStepWords); i > 0; --i, codes += word_stride) {
        add_word<Decoder>(codes, {}, a_at);
        CUBEMM_UNROLL
        for (const uint8_t*& base : bases) {
          base += Decoder::kParts * step;
          keep_pointer(base);
        }
      }
    }
  }

  CUBEMM_INLINE void add_blocks(const MicroKernelJob& shared_job, Prefetcher& shared_ahead) {
    // Local copies stay in registers across the stores.
    MicroKernelJob job = shared_job;
    Prefetcher ahead = shared_ahead;
    for (; job.words > 0; job.words -= kWords) {
      ahead.step();
      if (all_normal(job.b.normal_flags)) [[likely]] {
        add_block<typename Decoder::ForNormals>(job);
      } else {
        add_block<Decoder>(job);
      }
      job.a.data += job.a.step;
      job.b.codes += job.b.block_stride;
      job.b.scales += job.b.scale_stride;
      job.b.normal_flags += kPanelLines;
    }
    shared_ahead = ahead;
  }

  template <class Chosen>
  CUBEMM_INLINE void add_block(const MicroKernelJob& job) {
    U32 scales[kVectors]{};
    const auto block_of = [&](int row)
                              CUBEMM_LAMBDA { return job.a.data + row * Dot::kBlockBytes; };
    if constexpr (kSumsBlocks) {
      for_each_sum([&](int row, int v)
                       CUBEMM_LAMBDA { sums_[row][v] = Dot::start(block_of(row)); });
    }
    if constexpr (!Decoder::kDefersScale && !std::is_base_of_v<Decoded, Decoder>) {
      CUBEMM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        scales[v] = Chosen::prepare(widen_bytes(job.b.scales + v * kLanes));
      }
    }

    const uint8_t* codes = job.b.codes;
    const auto add = [&](int64_t word) CUBEMM_LAMBDA {
      add_word<Chosen>(codes, scales, [&](int row, int part) CUBEMM_LAMBDA {
        return block_of(row) + 4 * (Chosen::kParts * word + part);
      });
      codes += job.b.word_stride;
    };
    if constexpr (Dot::kTakesWholeBlocks) {
      CUBEMM_UNROLL
      for (int64_t word = 0; word < kWords; ++word) add(word);
    } else {
      CUBEMM_NO_UNROLL
      for (int64_t word = 0, words = min<int64_t>(job.words, kWords); word < words; ++word)
        add(word);
    }

    if constexpr (Decoder::kDefersScale) {
      CUBEMM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        scales[v] = Dot::template load_scales<Scales>(job.b.scales + v * kLanes * Scales::kBytes);
      }
    }
    if constexpr (kSumsBlocks) {
      for_each_sum([&](int row, int v) CUBEMM_LAMBDA {
        totals_[row][v] =
            Dot::template finish<Scales>(totals_[row][v], sums_[row][v], scales[v], block_of(row));
      });
      keep_totals_in_memory();
    }
  }

  Sum sums_[kRows][kVectors];
  Totals& totals_;
};

}  // namespace
}  // namespace cubemm::cpu
