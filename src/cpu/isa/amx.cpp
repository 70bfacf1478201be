// bf16 on the matrix unit. Each pass covers 32 rows by 32 columns and all of K, and decodes its
// weights into L1 two blocks ahead of the tiles. Decoding hides behind the multiplications, and is
// no slower than reading decoded weights back from L2.
#include "cpu/simd/atoms/amx.hpp"

#include "cpu/simd/lay_out.hpp"
#include "cpu/simd/prefetch.hpp"

namespace cubemm::cpu {

namespace {

// Tile registers.
constexpr int kUpperLeft = 0;
constexpr int kUpperRight = 1;
constexpr int kLowerLeft = 2;
constexpr int kLowerRight = 3;
constexpr int kUpper = 4;
constexpr int kLower = 5;
constexpr int kLeft = 6;
constexpr int kRight = 7;

constexpr int kPassRows = 2 * kAmxRows;
constexpr int kPassColumns = 2 * kStripWidth;

/// Decodes pairs of strips block by block, running on from one pass into the next.
template <DType kFormat>
class WeightStream {
  using Decoder = PairDecoder<kFormat>;
  static constexpr int kWords = bit_width(kFormat);

 public:
  /// Tile loads cannot forward from stores, so those need time to reach the cache.
  static constexpr int kLead = 2;
  using Ring = uint8_t[2 * kLead][2][kAmxTileBytes];

  CUBEMM_INLINE WeightStream(const MultiplyJob& job, Ring& ring)
      : b_(job.b),
        blocks_(block_count(job.k)),
        other_half_(job.columns > kPassColumns ? 2 : 0),
        ring_(ring) {
    for (position_ = -kLead; position_ != 0; advance()) {
      decode<0>([] {});
      decode<1>([] {});
    }
  }

  template <int kSide>
  CUBEMM_INLINE const uint8_t* ready() const {
    return ring_[position_ & (2 * kLead - 1)][kSide];
  }

  /// Decodes one strip of a later block, and calls `midway` to keep the matrix unit fed.
  template <int kSide, class Midway>
  CUBEMM_INLINE void decode(Midway midway) {
    const int64_t strip = half_ + kSide;
    uint8_t* tile = ring_[(position_ + kLead) & (2 * kLead - 1)][kSide];
    if constexpr (!std::is_same_v<Decoder, typename Decoder::Plain>) {
      if (b_.plain[block_ * kPanelStrips + strip] != 0) [[likely]] {
        return decode_with<typename Decoder::Plain>(strip, tile, midway);
      }
    }
    decode_with<Decoder>(strip, tile, midway);
  }

  CUBEMM_INLINE void advance() {
    ++position_;
    if (++block_ == blocks_) {
      block_ = 0;
      half_ ^= other_half_;
    }
  }

 private:
  template <class Chosen, class Midway>
  CUBEMM_INLINE void decode_with(int64_t strip, uint8_t* tile, Midway midway) const {
    const int64_t block = block_ * b_.block_stride;
    const U32 scale = Chosen::prepare(widen_bytes(b_.scales + block + strip * kStripWidth));
    const uint8_t* codes = b_.codes + block + strip * kCacheLine;
    CUBEMM_UNROLL
    for (int i = 0; i < kWords; ++i) {
      if (i == kWords / 2) midway();
      const U32 word = load<U32>(codes + i * b_.word_stride);
      for_each_index<Chosen::kParts>([&]<int kPart>() __attribute__((always_inline)) {
        store(tile + (i * Chosen::kParts + kPart) * kAmxRowBytes,
              Chosen::template decode<kPart>(word, scale));
      });
    }
  }

  Panel b_;
  int64_t blocks_;
  int64_t other_half_;
  Ring& ring_;
  int64_t half_ = 0;
  int64_t block_ = 0;
  int64_t position_ = 0;
};

template <bool kHasLower, class Body>
CUBEMM_INLINE void for_each_sum_tile(float* totals, int64_t stride, Body body) {
  for_each_index<kHasLower ? 4 : 2>([&]<int kTile>() {
    body.template operator()<kTile>(totals + kTile / 2 * kAmxRows * stride +
                                    kTile % 2 * kStripWidth);
  });
}

template <bool kHasLower, class Stream>
CUBEMM_INLINE void multiply_pass(const MultiplyJob& job, const uint8_t* a, float* totals,
                                 Stream& weights, Prefetcher& ahead, Prefetcher& output) {
  const int64_t stride_bytes = job.totals_stride * int64_t{sizeof(float)};
  for_each_sum_tile<kHasLower>(totals, job.totals_stride, [&]<int kTile>(const float* sums) {
    job.accumulate ? load_tile<kTile>(sums, stride_bytes) : zero_tile<kTile>();
  });
  for (int64_t left = job.k; left > 0; left -= kMxBlock, a += job.a.block_stride, weights.advance()) {
    ahead.step();
    stream_tile<kUpper>(a);
    load_tile<kLeft>(weights.template ready<0>());
    multiply_bf16_tiles<kUpperLeft, kUpper, kLeft>();
    weights.template decode<0>([&] {
      if constexpr (kHasLower) {
        stream_tile<kLower>(a + kAmxTileBytes);
        multiply_bf16_tiles<kLowerLeft, kLower, kLeft>();
      }
    });
    output.step();
    load_tile<kRight>(weights.template ready<1>());
    multiply_bf16_tiles<kUpperRight, kUpper, kRight>();
    weights.template decode<1>([&] {
      if constexpr (kHasLower) multiply_bf16_tiles<kLowerRight, kLower, kRight>();
    });
  }
  for_each_sum_tile<kHasLower>(
      totals, job.totals_stride, [&]<int kTile>(float* sums) { store_tile<kTile>(sums, stride_bytes); });
}

template <DType kFormat>
void multiply_panel(const MultiplyJob& shared_job) {
  const MultiplyJob job = shared_job;
  const TileShape upper{static_cast<int>(min<int64_t>(job.rows, kAmxRows))};
  const TileShape lower{job.rows > kAmxRows && job.rows < kPassRows
                            ? static_cast<int>(job.rows) - kAmxRows
                            : kAmxRows};
  const TileScope tiles({upper, upper, lower, lower, upper, lower, {kAmxRows}, {kAmxRows}});

  const int64_t steps =
      ceil_div(job.rows, kPassRows) * ceil_div(job.columns, kPassColumns) * block_count(job.k);
  Prefetcher ahead(job.ahead, steps);
  Prefetcher output(job.output, steps);
  using Stream = WeightStream<kFormat>;
  alignas(kCacheLine) typename Stream::Ring ring;
  Stream weights(job, ring);

  for (int64_t row = 0; row < job.rows; row += kPassRows) {
    const uint8_t* a = job.a.data + row * kBf16BlockBytes;
    for (int col = 0; col < job.columns; col += kPassColumns) {
      float* totals = job.totals + row * job.totals_stride + col;
      if (job.rows - row > kAmxRows) {
        multiply_pass<true>(job, a, totals, weights, ahead, output);
      } else {
        multiply_pass<false>(job, a, totals, weights, ahead, output);
      }
    }
  }
}

double spin() {
  constexpr int kRounds = 100'000;
  constexpr TileShape kFull{kAmxRows};
  const TileScope tiles({kFull, kFull, kFull, kFull, kFull, kFull, kFull, kFull});
  // The unit's clock depends on its data, so give it numbers with busy mantissas.
  alignas(kCacheLine) uint16_t numbers[kAmxTileBytes / 2];
  uint32_t random = 1;
  for (uint16_t& number : numbers) {
    random = random * 1664525 + 1013904223;
    number = static_cast<uint16_t>((random >> 16 & 0x81ff) | 0x3e00);
  }
  for_each_index<4>([&]<int kIndex>() { load_tile<kUpper + kIndex>(numbers); });
  for (int round = 0; round < kRounds; ++round) {
    for_each_index<4>(
        []<int kSum>() { multiply_bf16_tiles<kSum, kUpper + kSum / 2, kLeft + kSum % 2>(); });
  }
  return 2.0 * kRounds * kPassRows * kPassColumns * kMxBlock;
}

constexpr Family amx_family() {
  Family family{"amx_bf16", kMxBlock, kBf16BlockBytes, kPassRows, kPassRows, true, spin, lay_out_bf16};
  for_each_index<kMxFormats.size()>(
      [&]<int kIndex>() { family.multiply[kIndex] = multiply_panel<DType{kIndex}>; });
  return family;
}

}  // namespace

extern constinit const Family kAmxBf16 = amx_family();

}  // namespace cubemm::cpu
