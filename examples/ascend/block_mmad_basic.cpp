// The calls of the basic BlockMmad document: C = A B + bias with NZ operands, on both engines.
#include <cubemm/ascend.hpp>

#include "host.hpp"

using AType = half;
using BType = half;
using CType = float;
using BiasType = float;
using LayoutA = AscendC::Te::NZLayoutPtn;
using LayoutB = AscendC::Te::NZLayoutPtn;
using LayoutC = AscendC::Te::NDLayoutPtn;
using LayoutBias = LayoutC;

using DispatchPolicy = Blaze::Gemm::MatmulMultiBlockBasic<0>;
using BlockMmad = Blaze::Gemm::Block::BlockMmad<DispatchPolicy, AType, LayoutA, BType, LayoutB,
                                                CType, LayoutC, BiasType, LayoutBias>;
using BlockScheduler = Blaze::Gemm::Block::BlockSchedulerMatmulBasic<TupleShape>;

constexpr int64_t m = 530, n = 300, k = 200, batch = 1;

__global__ __aicore__ void matmul(GM_ADDR aGM, GM_ADDR bGM, GM_ADDR cGM, GM_ADDR biasGM) {
  if ASCEND_IS_AIV {
    return;
  }
  BlockMmad::Params params = {.aGmAddr = aGM,
                              .bGmAddr = bGM,
                              .cGmAddr = cGM,
                              .biasGmAddr = biasGM,
                              .ml1 = 256,
                              .nl1 = 256,
                              .kl1 = 128,
                              .ml0 = 128,
                              .nl0 = 128,
                              .kl0 = 64,
                              .l1Stages = 2,
                              .l0cStages = 1};
  BlockMmad blockMmad;
  TupleShape problemShape{m, n, k, batch};
  blockMmad.Init(problemShape, params);

  using AscendC::Te::MakeLayout;
  auto gmA = AscendC::Te::MakeTensor<AType>(aGM, MakeLayout<LayoutA>(m, k));
  auto gmB = AscendC::Te::MakeTensor<BType>(bGM, MakeLayout<LayoutB>(k, n));
  auto gmC = AscendC::Te::MakeTensor<CType>(cGM, MakeLayout<LayoutC>(m, n));
  auto gmBias = AscendC::Te::MakeTensor<BiasType>(biasGM, MakeLayout<LayoutBias>(1, n));

  BlockScheduler scheduler(problemShape, GetBlockIdx(), GetBlockNum(),
                           {256, 256, 128, 128, 128, 64, 2, 2},
                           /*isFp32=*/false, /*isNdFormat=*/false);
  for (int64_t tileIdx = GetBlockIdx(); tileIdx < scheduler.GetTileNum();
       tileIdx += GetBlockNum()) {
    auto [shapeM, shapeN, shapeK, batches, mL0, nL0] =
        scheduler.GetBlockShape<BlockMmad::transB, BType>(tileIdx);
    auto [coordM, coordN, sourceRow, batchIdx] = scheduler.GetBlockCoord(tileIdx);

    auto gmBlockA = gmA.Slice(AscendC::MakeCoord(coordM, 0), AscendC::MakeShape(shapeM, shapeK));
    auto gmBlockB = gmB.Slice(AscendC::MakeCoord(0, coordN), AscendC::MakeShape(shapeK, shapeN));
    auto gmBlockC =
        gmC.Slice(AscendC::MakeCoord(coordM, coordN), AscendC::MakeShape(shapeM, shapeN));
    auto gmBlockBias = gmBias.Slice(AscendC::MakeCoord(0, coordN), AscendC::MakeShape(1, shapeN));

    TupleL1L0Shape tileShape{shapeM, shapeN, shapeK, batch, mL0, nL0};
    blockMmad(gmBlockA, gmBlockB, gmBlockBias, gmBlockC, tileShape);
  }
}

constexpr int64_t up(int64_t size) { return (size + 15) / 16 * 16; }

/// Element (row, col) of an NZ matrix of halves.
float nz(const std::vector<half>& matrix, int64_t rows, int64_t row, int64_t col) {
  return matrix[col / 16 * up(rows) * 16 + row * 16 + col % 16];
}

int main() try {
  std::vector a = small_values<half>(up(m) * up(k), 1);
  std::vector b = small_values<half>(up(k) * up(n), 2);
  std::vector bias = small_values<float>(n, 3);
  std::vector<float> expected;
  append_product(
      expected, m, n, k, [&](auto row, auto i) { return nz(a, m, row, i); },
      [&](auto i, auto col) { return nz(b, k, i, col); }, [&](auto col) { return bias[col]; });

  std::vector<float> c(m * n);
  const auto kernel = [&] {
    matmul(gm_address(a), gm_address(b), gm_address(c), gm_address(bias));
  };
  cubemm::cpu::launch_kernel(4, kernel);
  expect(c == expected, "the CPU engine gives A B + bias");

  c.assign(m * n, 0);
  const auto report = cubemm::cube::launch(cubemm::cube::chip_named("910b2"), 4,
                                           {{"A", a}, {"B", b}, {"C", c}, {"bias", bias}}, kernel,
                                           {.with_vector_cores = true});
  std::cout << report;
  expect(report.ok() && c == expected, "so does the cube engine, with no findings");
} catch (const std::exception& error) {
  expect(false, error.what());
}
