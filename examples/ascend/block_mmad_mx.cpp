// The calls of the MX BlockMmad document: uneven groups of MXFP8 with NZ weights, on both engines.
#include <array>
#include <cmath>
#include <cubemm/ascend.hpp>

#include "host.hpp"

using AType = fp8_e4m3fn_t;
using BType = fp8_e4m3fn_t;
using CType = float;
using BiasType = float;
using LayoutA = AscendC::Te::NDExtLayoutPtn;
using LayoutB = AscendC::Te::NZLayoutPtn;
using LayoutC = AscendC::Te::NDExtLayoutPtn;
using LayoutBias = AscendC::Te::NDExtLayoutPtn;

using DispatchPolicy = Blaze::Gemm::GroupedMatmulWithScaleMx<0>;
using BlockMmad = Blaze::Gemm::Block::BlockMmad<DispatchPolicy, AType, LayoutA, BType, LayoutB,
                                                CType, LayoutC, BiasType, LayoutBias>;

constexpr std::array<int64_t, 4> kGroupRows{130, 0, 1, 45};
constexpr int64_t kGroups = kGroupRows.size();
constexpr int64_t kRows = 176, n = 150, k = 600;
constexpr int64_t kScales = 20;              // ceil(k / 64) pairs
constexpr int64_t kWeightBytes = 608 * 160;  // one group in whole fractals of 16 x 32

__global__ __aicore__ void grouped_matmul(const BlockMmad::Params& gm) {
  constexpr int64_t baseM = 64, baseN = 128, baseK = 128;
  constexpr uint64_t kAL1 = 256, kBL1 = 128, scaleKL1 = 512;
  constexpr bool isBias = true, enableL0cPingPong = true;

  BlockMmad blockMmad;
  BlockMmad::ProblemShape problemShape{kGroupRows[0], n, k, 0};
  BlockMmad::BlockShape l0TileShape{baseM, baseN, baseK, 0};
  BlockMmad::L1Params l1Params{kAL1, kBL1, scaleKL1};
  BlockMmad::MmadParams params{l0TileShape, l1Params, isBias, enableL0cPingPong};
  blockMmad.Init(problemShape, params);

  using namespace AscendC::Te;
  auto gmA = MakeTensor<AType>(gm.aGmAddr, MakeLayout<LayoutA>(kRows, k));
  auto gmScaleA =
      MakeTensor<fp8_e8m0_t>(gm.scaleAGmAddr, MakeLayout<ScaleANDLayoutPtn>(kRows, kScales));
  auto gmBias = MakeTensor<BiasType>(gm.biasGmAddr, MakeLayout<LayoutBias>(kGroups, n));
  auto gmC = MakeTensor<CType>(gm.cGmAddr, MakeLayout<LayoutC>(kRows, n));

  int64_t tileIdx = 0;
  for (int64_t group = 0, firstRow = 0; group < kGroups; firstRow += kGroupRows[group++]) {
    const int64_t m = kGroupRows[group];
    blockMmad.UpdateParamsForNextProblem({m, n, k, 0});
    auto gmB = MakeTensor<BType>(gm.bGmAddr + group * kWeightBytes, MakeLayout<LayoutB>(k, n));
    auto gmScaleB = MakeTensor<fp8_e8m0_t>(gm.scaleBGmAddr + group * kScales * n,
                                           MakeLayout<ScaleBNDLayoutPtn>(kScales, n));
    for (int64_t row = firstRow; row < firstRow + m; row += baseM) {
      for (int64_t col = 0; col < n; col += baseN) {
        if (tileIdx++ % GetBlockNum() != GetBlockIdx()) continue;
        const int64_t tileM = std::min(baseM, firstRow + m - row);
        const int64_t tileN = std::min(baseN, n - col);
        auto gmBlockA = gmA.Slice(MakeCoord(row, 0), MakeShape(tileM, k));
        auto gmBlockB = gmB.Slice(MakeCoord(0, col), MakeShape(k, tileN));
        auto gmBlockScaleA = gmScaleA.Slice(MakeCoord(row, 0), MakeShape(tileM, kScales));
        auto gmBlockScaleB = gmScaleB.Slice(MakeCoord(0, col), MakeShape(kScales, tileN));
        auto gmBlockBias = gmBias.Slice(MakeCoord(group, col), MakeShape(1, tileN));
        auto gmBlockC = gmC.Slice(MakeCoord(row, col), MakeShape(tileM, tileN));

        BlockMmad::BlockShape singleShape{tileM, tileN, k, 0};
        blockMmad(gmBlockA, gmBlockB, gmBlockScaleA, gmBlockScaleB, gmBlockBias, gmBlockC,
                  singleShape);
      }
    }
  }
}

std::vector<uint8_t> random_codes(int64_t count, std::array<uint8_t, 3> codes) {
  std::minstd_rand random(count);
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = codes[random() % codes.size()];
  return bytes;
}

float value_of(uint8_t element, uint8_t scale) {
  const double value = cubemm::element_value(cubemm::DType::kE4M3, element);
  return static_cast<float>(std::ldexp(value, scale - 127));
}

int main() {
  constexpr std::array<uint8_t, 3> kElements{0x38, 0xb8, 0x3c};  // 1, -1 and 1.5
  std::vector a = random_codes(kRows * k, kElements);
  std::vector b = random_codes(kGroups * kWeightBytes, kElements);
  std::vector scaleA = random_codes(kRows * kScales, {126, 127, 128});
  std::vector scaleB = random_codes(kGroups * kScales * n, {126, 127, 128});
  std::vector bias = small_values<float>(kGroups * n, 1);

  std::vector<float> expected;
  for (int64_t group = 0, first = 0; group < kGroups; first += kGroupRows[group++]) {
    const auto a_at = [&](int64_t row, int64_t i) {
      return value_of(a[(first + row) * k + i], scaleA[(first + row) * kScales + i / 32]);
    };
    const auto b_at = [&](int64_t i, int64_t col) {
      return value_of(b[group * kWeightBytes + col / 32 * 608 * 32 + i * 32 + col % 32],
                      scaleB[group * kScales * n + (i / 64 * n + col) * 2 + i / 32 % 2]);
    };
    append_product(expected, kGroupRows[group], n, k, a_at, b_at,
                   [&](int64_t col) { return bias[group * n + col]; });
  }

  std::vector<float> c(kRows * n);
  const auto kernel = [&] {
    grouped_matmul(
        {a.data(), b.data(), gm_address(c), gm_address(bias), scaleA.data(), scaleB.data()});
  };
  cubemm::cpu::launch_kernel(3, kernel);
  expect(c == expected, "the CPU engine gives each group's A B + bias");

  c.assign(kRows * n, 0);
  const auto report = cubemm::cube::launch(
      cubemm::cube::chip_named("950"), 3,
      {{"A", a}, {"B", b}, {"C", c}, {"bias", bias}, {"ScaleA", scaleA}, {"ScaleB", scaleB}},
      kernel);
  std::cout << report;
  expect(report.ok() && c == expected, "so does the cube engine, with no findings");
}
