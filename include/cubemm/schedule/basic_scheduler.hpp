// The tiles of a batched dense matmul, in windowed Z order. Pure index arithmetic.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "cubemm/core/shape.hpp"
#include "cubemm/core/tuple.hpp"
#include "cubemm/schedule/tile_axis.hpp"
#include "cubemm/schedule/tiles.hpp"
#include "cubemm/tile/tiling.hpp"

namespace cubemm {

enum class L2CacheMode : uint8_t {
  L2_CACHE_DEFAULT,
  A_L2_CACHE_DISABLE,
  B_L2_CACHE_DISABLE,
  ALL_L2_CACHE_DISABLE,
};

struct BasicSchedulerParams {
  uint32_t mL1 = 0;
  uint32_t nL1 = 0;
  uint32_t kL1 = 0;
  uint32_t baseM = 0;
  uint32_t baseN = 0;
  uint32_t baseK = 0;
  // Pieces of each tile in a last round that would leave cores idle.
  uint32_t mTailCnt = 0;
  uint32_t nTailCnt = 0;
  // The last tiles of an axis that share its ragged end, and the size of all but the very last.
  uint32_t mBaseTailSplitCnt = 1;
  uint32_t nBaseTailSplitCnt = 1;
  uint32_t mTailMain = 1;
  uint32_t nTailMain = 1;
  uint8_t isHf32 = 0;
  uint8_t l1BufferNum = 0;
  uint8_t l0cDB = 1;
  uint8_t ubDB = 1;
  L2CacheMode l2CacheDisable = L2CacheMode::L2_CACHE_DEFAULT;
  // A's rows come in runs of sliceM, whose starts lie srcNdStride rows apart.
  uint32_t sliceM = 0;
  uint32_t srcNdStride = 0;
  uint32_t innerBatch = 1;
  /// Tile rows that the scan walks together. With 1 it runs along N, row by row.
  uint32_t windowLength = 4;

  bool is_slice() const { return srcNdStride != 1 && sliceM != 0; }
};

template <class ProblemShape_ = Shape4, int64_t FullLoadMode_ = 0>
class BlockSchedulerMatmulBasic {
  static_assert(std::tuple_size_v<ProblemShape_> == 4, "A problem's shape is (m, n, k, batch).");
  static_assert(FullLoadMode_ >= 0 && FullLoadMode_ <= B_FULL_LOAD_MODE,
                "The full-load mode is 0, A_FULL_LOAD_MODE or B_FULL_LOAD_MODE.");

 public:
  using ProblemShape = ProblemShape_;
  using Params = BasicSchedulerParams;
  using BlockShape = Shape4;
  using BlockL1L0Shape = Shape6;
  using BlockCoord = Shape4;

  static constexpr int64_t FullLoadMode = FullLoadMode_;
  static constexpr int64_t FP32_K_SWITCH_THRESHOLD = 268435456;
  static constexpr int64_t FP32_SPLIT_K_THRESHOLD1 = 1024;
  static constexpr int64_t FP32_SPLIT_K_THRESHOLD2 = 8192;

  /// A tile, or a piece of one, which may be empty.
  struct Tile {
    int64_t batch;
    int64_t mOffset;
    int64_t nOffset;
    GemmShape shape;
    // Where a piece starts within its tile.
    int64_t mSplitOffset;
    int64_t nSplitOffset;
  };

  BlockSchedulerMatmulBasic(const ProblemShape& shape, int64_t blockIdx, int64_t blockNum,
                            const Params& params, bool isFp32 = false, bool isNdFormat = true)
      : params_(params),
        m_('m', Get<0>(shape), params.mL1, params.mBaseTailSplitCnt, params.mTailMain),
        n_('n', Get<1>(shape), params.nL1, params.nBaseTailSplitCnt, params.nTailMain),
        k_(Get<2>(shape)),
        batch_(Get<3>(shape)),
        piece_unit_(isNdFormat ? 1 : kWidestFractal),
        round_k_(k_) {
    check_arguments(blockIdx, blockNum);
    whole_tiles_ = tile_count_ = m_.count() * n_.count() * batch_;
    if (batch_ == 1) split_last_round(blockNum);
    if (isFp32 && !Gethf32Flag() && isNdFormat && FullLoadMode_ == 0) {
      round_k_ = std::min(
          k_, k_ > FP32_K_SWITCH_THRESHOLD ? FP32_SPLIT_K_THRESHOLD2 : FP32_SPLIT_K_THRESHOLD1);
    }
    window_ = std::clamp<int64_t>(m_.count(), 1, params.windowLength);
    main_rows_ = m_.count() / window_ - 1;
  }

  /// Counts every batch, and every piece of the last round.
  int64_t GetTileNum() const { return tile_count_; }
  int64_t GetBlockNum(ProblemShape /*shape*/, int64_t blockNum) const {
    return std::min(tile_count_, blockNum);
  }

  /// All that the documented getters below say of a tile, for threads that share a scheduler.
  Tile GetTile(int64_t tileIdx) const {
    if (tileIdx < 0 || tileIdx >= tile_count_) {
      fail("tileIdx is ", tileIdx, "; expected one of the ", tile_count_, " tiles");
    }
    if (tileIdx < whole_tiles_) return whole_tile(tileIdx);
    const int64_t pieces = m_pieces_ * n_pieces_;
    const int64_t piece = (tileIdx - whole_tiles_) % pieces;
    const Tile tile = whole_tile(whole_tiles_ + (tileIdx - whole_tiles_) / pieces);
    const Span rows = piece_of(tile.shape.m, piece / n_pieces_, m_pieces_);
    const Span cols = piece_of(tile.shape.n, piece % n_pieces_, n_pieces_);
    return {0,
            tile.mOffset + rows.first,
            tile.nOffset + cols.first,
            {rows.length, cols.length, k_},
            rows.first,
            cols.first};
  }

  TilePlace locate(int64_t tileIdx) const {
    const Tile tile = GetTile(tileIdx);
    return {tile.batch, {tile.mOffset, tile.nOffset, tile.shape.m, tile.shape.n}};
  }

  /// An equal share of consecutive tiles, for a TileQueue.
  TileRange GetTileRange(int64_t blockIdx, int64_t blockNum) const {
    return {tile_count_ * blockIdx / blockNum, tile_count_ * (blockIdx + 1) / blockNum};
  }

  /// {rows, columns, K of the round at kOffset, batch, L0 rows, L0 columns}, where the L0 tile is
  /// the one at (mOffset, nOffset) within the tile. Pieces suit B's fractals in either direction,
  /// so that GetBlockCoord need not know the template arguments.
  template <bool TransB_ = false, class B_T = float>
  BlockL1L0Shape GetBlockShape(int64_t tileIdx, int64_t mOffset = 0, int64_t nOffset = 0,
                               int64_t kOffset = 0) {
    const Tile& tile = visit(tileIdx);
    if (mOffset < 0 || nOffset < 0 || kOffset < 0 || kOffset > k_) {
      fail("the offsets are (", mOffset, ", ", nOffset, ", ", kOffset,
           "); expected them within the tile");
    }
    k_offset_ = kOffset;
    return {tile.shape.m,
            tile.shape.n,
            std::min(round_k_, k_ - kOffset),
            batch_,
            std::clamp<int64_t>(tile.shape.m - mOffset, 0, params_.baseM),
            std::clamp<int64_t>(tile.shape.n - nOffset, 0, params_.baseN)};
  }

  /// {first row, first column, the first row's place in a sliced A, batch index}.
  BlockCoord GetBlockCoord(int64_t tileIdx) {
    const Tile& tile = visit(tileIdx);
    const int64_t row = tile.mOffset;
    const int64_t source_row =
        IsSlice() ? row / params_.sliceM * params_.srcNdStride + row % params_.sliceM : row;
    return {row, tile.nOffset, source_row, tile.batch};
  }

  /// {first row, first column, the kOffset that GetBlockShape last took for this tile, batch}.
  BlockCoord GetSplitKBlockCoord(int64_t tileIdx) {
    const Tile& tile = visit(tileIdx);
    return {tile.mOffset, tile.nOffset, k_offset_, tile.batch};
  }

  /// Of the tile last asked about. GetBlockCoord already includes it.
  Shape2 GetSplitOffset() const { return {visited_.mSplitOffset, visited_.nSplitOffset}; }

  void DisableSplitSingleK() { round_k_ = k_; }
  /// The K of every round but the last: all of K, unless it is split.
  int64_t GetSplitSingleK() const { return round_k_; }
  int64_t GetSplitSingleKRound() const { return k_ == 0 ? 1 : ceil_div(k_, round_k_); }

  bool IsSlice() const { return params_.is_slice(); }
  bool Gethf32Flag() const { return params_.isHf32 > 0; }
  uint64_t GetL1BuferNum_() const { return std::max<uint64_t>(params_.l1BufferNum, 1); }
  Shape4 GetTileL1Shape() const { return {params_.mL1, params_.nL1, params_.kL1, 1}; }
  Shape4 GetTileL0Shape() const { return {params_.baseM, params_.baseN, params_.baseK, 1}; }
  Shape3 GetNonContinuousParams() const {
    return {params_.sliceM, params_.srcNdStride, params_.innerBatch};
  }
  Shape4 GetTailParams() const {
    return {m_.normal_count(), m_.tail_main(), n_.normal_count(), n_.tail_main()};
  }
  bool GetL0cDB() const { return params_.l0cDB > 1; }
  bool GetUbDB() const { return params_.ubDB > 1; }
  bool GetAL2CacheDisable() const { return bypasses_l2(L2CacheMode::A_L2_CACHE_DISABLE); }
  bool GetBL2CacheDisable() const { return bypasses_l2(L2CacheMode::B_L2_CACHE_DISABLE); }

 private:
  /// A fractal of int8 is 16 x 32, and those of the wider types divide it.
  static constexpr int64_t kWidestFractal = 32;

  void check_arguments(int64_t block, int64_t blocks) const {
    if (k_ < 0) fail("k is ", k_, "; expected 0 or more");
    if (batch_ < 0) fail("batch is ", batch_, "; expected 0 or more");
    if (blocks <= 0) fail("blockNum is ", blocks, "; expected 1 or more");
    if (block < 0 || block >= blocks) fail("blockIdx is ", block, "; expected 0 to ", blocks - 1);
    if (params_.kL1 == 0 || params_.baseM == 0 || params_.baseN == 0 || params_.baseK == 0) {
      fail("kL1, baseM, baseN and baseK are ", params_.kL1, ", ", params_.baseM, ", ",
           params_.baseN, " and ", params_.baseK, "; expected positive sizes");
    }
    if (params_.windowLength == 0) fail("windowLength is 0; expected 1 or more");
    int64_t tiles = 0;
    if (__builtin_mul_overflow(m_.count(), n_.count(), &tiles) ||
        __builtin_mul_overflow(tiles, batch_, &tiles)) {
      fail("the problem has ", m_.count(), " x ", n_.count(), " x ", batch_,
           " tiles; expected fewer than 2^63");
    }
  }

  void split_last_round(int64_t blocks) {
    const int64_t ragged = tile_count_ % blocks;
    if (ragged == 0) return;
    const int64_t most = blocks / ragged;
    m_pieces_ = std::clamp<int64_t>(params_.mTailCnt, 1, most);
    n_pieces_ = std::clamp<int64_t>(params_.nTailCnt, 1, most);
    while (m_pieces_ > most / n_pieces_) --(m_pieces_ > n_pieces_ ? m_pieces_ : n_pieces_);
    whole_tiles_ -= ragged;
    tile_count_ = whole_tiles_ + ragged * m_pieces_ * n_pieces_;
  }

  /// One of `count` pieces, each a multiple of the unit but for the last. It may be empty.
  Span piece_of(int64_t extent, int64_t index, int64_t count) const {
    const int64_t size = round_up(ceil_div(extent, count), piece_unit_);
    const int64_t first = std::min(index * size, extent);
    return {first, std::min(size, extent - first)};
  }

  /// Within a window M runs fastest. The last window takes the rows left over as well.
  Tile whole_tile(int64_t index) const {
    const int64_t per_batch = m_.count() * n_.count();
    const int64_t in_batch = index % per_batch;
    const int64_t window = std::min(in_batch / (window_ * n_.count()), main_rows_);
    const int64_t height = window < main_rows_ ? window_ : m_.count() - main_rows_ * window_;
    const int64_t in_window = in_batch - window * window_ * n_.count();
    const int64_t column = in_window / height;
    const Span rows = m_[window * window_ + in_window % height];
    const Span cols = n_[window % 2 == 0 ? column : n_.count() - 1 - column];
    return {index / per_batch, rows.first, cols.first, {rows.length, cols.length, k_}, 0, 0};
  }

  const Tile& visit(int64_t index) {
    if (index != visited_index_) {
      visited_ = GetTile(index);
      visited_index_ = index;
      k_offset_ = 0;
    }
    return visited_;
  }

  bool bypasses_l2(L2CacheMode operand) const {
    return params_.l2CacheDisable == operand ||
           params_.l2CacheDisable == L2CacheMode::ALL_L2_CACHE_DISABLE;
  }

  Params params_;
  TileAxis m_;
  TileAxis n_;
  int64_t k_;
  int64_t batch_;
  int64_t piece_unit_;
  int64_t round_k_;
  int64_t tile_count_ = 0;
  int64_t whole_tiles_ = 0;
  int64_t m_pieces_ = 1;
  int64_t n_pieces_ = 1;
  int64_t window_ = 1;
  int64_t main_rows_ = 0;

  int64_t visited_index_ = INT64_MIN;
  Tile visited_{};
  int64_t k_offset_ = 0;
};

/// Plain tiles of this size, row by row, for callers that need no other parameter.
inline BlockSchedulerMatmulBasic<> row_by_row(const Shape4& problem, int64_t tile_rows,
                                              int64_t tile_cols) {
  const auto m = static_cast<uint32_t>(tile_rows);
  const auto n = static_cast<uint32_t>(tile_cols);
  return {problem,
          0,
          1,
          {.mL1 = m, .nL1 = n, .kL1 = 1, .baseM = m, .baseN = n, .baseK = 1, .windowLength = 1}};
}

}  // namespace cubemm
