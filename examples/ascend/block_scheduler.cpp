// The calls of the BlockSchedulerMatmulBasic document. They cover each output once, over all of K.
#include <algorithm>
#include <atomic>
#include <cubemm/ascend.hpp>

#include "host.hpp"

using ProblemShape = Shape<int64_t, int64_t, int64_t, int64_t>;
constexpr int64_t FULL_LOAD_MODE = 0;
using BlockScheduler = Blaze::Gemm::Block::BlockSchedulerMatmulBasic<ProblemShape, FULL_LOAD_MODE>;

constexpr int64_t m = 700, n = 600, k = 2500, batch = 1;

/// Adds each round's K to the `depth` of the outputs that it would compute.
__aicore__ void walk_tiles(bool isFp32, std::vector<std::atomic<int64_t>>& depth) {
  BlockScheduler::Params params = {.mL1 = 256,
                                   .nL1 = 256,
                                   .kL1 = 128,
                                   .baseM = 128,
                                   .baseN = 128,
                                   .baseK = 64,
                                   .mTailCnt = 2,
                                   .nTailCnt = 2,
                                   .mBaseTailSplitCnt = 1,
                                   .nBaseTailSplitCnt = 1,
                                   .mTailMain = 1,
                                   .nTailMain = 1,
                                   .l1BufferNum = 2,
                                   .l0cDB = 2,
                                   .ubDB = 2,
                                   .l2CacheDisable = L2CacheMode::L2_CACHE_DEFAULT,
                                   .sliceM = 0,
                                   .srcNdStride = 0,
                                   .innerBatch = 1};
  ProblemShape shape{m, n, k, batch};
  int64_t blockIdx = GetBlockIdx();
  int64_t blockNum = GetBlockNum();
  bool isNdFormat = true;
  BlockScheduler scheduler(shape, blockIdx, blockNum, params, isFp32, isNdFormat);

  using B_T = half;
  constexpr bool TransB = false;
  int64_t tileNum = scheduler.GetTileNum();
  for (int64_t tileIdx = blockIdx; tileIdx < tileNum; tileIdx += blockNum) {
    auto blockCoord = scheduler.GetBlockCoord(tileIdx);
    int64_t mOffset = Get<0>(blockCoord);
    int64_t nOffset = Get<1>(blockCoord);
    int64_t batchIdx = Get<3>(blockCoord);
    for (int64_t kOffset = 0; kOffset < k;) {
      auto blockShape = scheduler.GetBlockShape<TransB, B_T>(tileIdx, 0, 0, kOffset);
      int64_t mL1 = Get<0>(blockShape);
      int64_t nL1 = Get<1>(blockShape);
      int64_t kL1 = Get<2>(blockShape);
      for (int64_t row = mOffset; row < mOffset + mL1; ++row) {
        for (int64_t col = nOffset; col < nOffset + nL1; ++col) {
          depth[(batchIdx * m + row) * n + col] += kL1;
        }
      }
      auto splitKCoord = scheduler.GetSplitKBlockCoord(tileIdx);
      kOffset = Get<2>(splitKCoord) + kL1;
    }
  }
}

int main() {
  for (const bool isFp32 : {false, true}) {
    // Nine tiles on four cores: the last one is cut into four pieces.
    std::vector<std::atomic<int64_t>> depth(batch * m * n);
    cubemm::cpu::launch_kernel(4, [&] { walk_tiles(isFp32, depth); });
    expect(std::ranges::all_of(depth, [](int64_t each) { return each == k; }),
           isFp32 ? "split-K rounds cover each output once" : "tiles cover each output once");
  }
}
