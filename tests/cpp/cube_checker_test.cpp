// Each fault, made on purpose.
#include <gtest/gtest.h>

#include <cmath>

#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/components/cube_launch.hpp"
#include "cubemm/ascend/model/engine.hpp"
#include "cubemm/ascend/tensor/tensor.hpp"

namespace cubemm::cube {
namespace {

constexpr DType kHalf = DType::kFloat16;
constexpr Event kFilled{Pipe::kMte2, Pipe::kMte1, 0};
constexpr MmadParams kSmall{16, 16, 16};

void hand_over(Core& core, Pipe from, Pipe to) {
  core.set_flag({from, to, 0});
  core.wait_flag({from, to, 0});
}

class Faults : public testing::Test {
 protected:
  Report run(const std::function<void(Core&)>& kernel, int64_t blocks = 1) {
    return launch(chip_named("910b2"), blocks, {{"in", std::as_const(in_)}, {"out", out_}},
                  [&] { kernel(current_core()); });
  }

  /// The only finding, which must be this one.
  Finding expect(Fault fault, const char* buffer, const std::function<void(Core&)>& kernel,
                 int64_t blocks = 1) {
    const Report report = run(kernel, blocks);
    EXPECT_EQ(report.findings.size(), 1) << report;
    Finding finding = report.findings.at(0);
    EXPECT_EQ(finding.fault, fault) << report;
    EXPECT_EQ(finding.buffer, buffer) << report;
    return finding;
  }

  Matrix in(int64_t rows = 16) const { return MakeTensor(in_.data(), MakeLayout(rows, 16)); }
  Matrix out() { return MakeTensor(out_.data(), MakeLayout(16, 16)); }

  void fill_l0(Core& core) const {
    core.copy_in(l1_, in());
    hand_over(core, Pipe::kMte2, Pipe::kMte1);
    core.load(l0a(core), l1_);
    core.load(right_matrix(0, kHalf, 16, 16), l1_);
    hand_over(core, Pipe::kMte1, Pipe::kM);
  }
  void fill_l0c(Core& core) const {
    fill_l0(core);
    core.mmad({}, kSmall);
    hand_over(core, Pipe::kM, Pipe::kFix);
  }
  static LocalMatrix l0a(Core& core, int64_t address = 0) {
    return left_matrix(core.chip(), address, kHalf, kSmall);
  }

  const LocalMatrix l1_ = l1_matrix(0, kHalf, 16, 16);
  const LocalMatrix sums_ = accumulator_matrix(0, DType::kFloat32, 16, 16);
  std::vector<Half> in_ = std::vector<Half>(256, 1.0F);
  std::vector<float> out_ = std::vector<float>(256);
};

TEST_F(Faults, ARaceNamesTheBufferAndBothLines) {
  constexpr int kLine = __LINE__;
  const Finding race = expect(Fault::kRace, "L1", [&](Core& core) {
    core.copy_in(l1_, in());
    core.load(l0a(core), l1_);
  });
  const Operation other = race.other.value_or(Operation{});
  EXPECT_EQ(other.name, "copy_in on MTE2");
  EXPECT_EQ(other.line, kLine + 2);
  EXPECT_EQ(race.operation.name, "load L0A on MTE1");
  EXPECT_EQ(race.operation.line, kLine + 3);
  EXPECT_TRUE(race.operation.file.ends_with("cube_checker_test.cpp"));
}

TEST_F(Faults, AFlagCoversOnlyTheWorkBeforeItsSet) {
  expect(Fault::kRace, "L1", [&](Core& core) {
    core.set_flag(kFilled);
    core.copy_in(l1_, in());
    core.wait_flag(kFilled);
    core.load(l0a(core), l1_);
  });
}

TEST_F(Faults, OrderPassesThroughOtherPipesAndBarriers) {
  EXPECT_TRUE(run([&](Core& core) {
                fill_l0(core);
                hand_over(core, Pipe::kM, Pipe::kMte2);
                core.copy_in(l1_, in());
                core.barrier(std::nullopt);
                core.load(l0a(core), l1_);
              }).ok());
}

TEST_F(Faults, TheBiasTableIsGuardedToo) {
  expect(Fault::kRace, "bias table", [&](Core& core) {
    fill_l0(core);
    const LocalMatrix table = local_vector(Memory::kBias, 0, DType::kFloat32, 16);
    core.load(table, l1_.slice(0, 0, 1, 16));
    hand_over(core, Pipe::kMte1, Pipe::kM);
    core.mmad({.bias = 0}, kSmall);
    core.load(table, l1_.slice(1, 0, 1, 16));
  });
}

TEST_F(Faults, SmallMmadsNeedABarrierBetweenThem) {
  constexpr MmadParams kAdd{16, 16, 16, false};
  expect(Fault::kRace, "L0C", [&](Core& core) {
    fill_l0c(core);
    core.mmad({}, kAdd);
  });
  EXPECT_TRUE(run([&](Core& core) {
                fill_l0(core);
                tile_mmad(core, {}, kSmall);
                tile_mmad(core, {}, kAdd);
              }).ok());
}

TEST_F(Faults, AUnitFlagMustBeFinal) {
  const auto with_flag = [&](uint8_t last) {
    return [&, last](Core& core) {
      fill_l0(core);
      tile_mmad(core, {}, {16, 16, 16, true, 2});
      tile_mmad(core, {}, {16, 16, 16, false, last});
      core.copy_out(out(), sums_, {.unitFlag = 3});
    };
  };
  expect(Fault::kWaitWithoutSet, "L0C", with_flag(2));
  EXPECT_TRUE(run(with_flag(3)).ok());
  EXPECT_EQ(out_[255], 32);
}

TEST_F(Faults, UnbalancedFlags) {
  expect(Fault::kWaitWithoutSet, "MTE2_MTE1 0", [](Core& core) { core.wait_flag(kFilled); });
  expect(Fault::kLeftoverSet, "MTE2_MTE1 0", [](Core& core) { core.set_flag(kFilled); });
  expect(Fault::kDoubleSet, "MTE2_MTE1 0", [](Core& core) {
    core.set_flag(kFilled);
    hand_over(core, Pipe::kMte2, Pipe::kMte1);
  });
  expect(Fault::kLeftoverSet, "MM layout transform",
         [](Core& core) { core.set_layout_transform(true); });
}

TEST_F(Faults, OverflowAndMisalignment) {
  const auto copy_to = [&](int64_t address) {
    return [&, address](Core& core) { core.copy_in(l1_matrix(address, kHalf, 16, 16), in()); };
  };
  EXPECT_TRUE(run(copy_to(512 * 1024 - 512)).ok());
  expect(Fault::kOverflow, "L1", copy_to(512 * 1024 - 480));
  expect(Fault::kOverflow, "L1", copy_to(-32));
  expect(Fault::kMisaligned, "L1", copy_to(16));
  expect(Fault::kMisaligned, "L0A", [&](Core& core) { core.load(l0a(core, 256), l1_); });
  expect(Fault::kMisaligned, "in", [&](Core& core) {
    const auto nz = MakeTensor(in_.data(), MakeLayout<NZLayoutPtn>(16, 16));
    core.copy_in(l1_.slice(0, 0, 16, 8), nz.Slice({0, 8}, {16, 8}));
  });
}

TEST_F(Faults, UnwrittenPaddingIsReportedAndSpoilsTheSums) {
  expect(Fault::kUnwrittenRead, "L1", [&](Core& core) {
    core.copy_in(l1_.slice(0, 0, 10, 16), in(10));
    hand_over(core, Pipe::kMte2, Pipe::kMte1);
    core.load(right_matrix(0, kHalf, 10, 16), l1_.slice(0, 0, 10, 16));
    core.load(left_matrix(core.chip(), 0, kHalf, {10, 16, 10}), l1_.slice(0, 0, 10, 10));
    hand_over(core, Pipe::kMte1, Pipe::kM);
    core.mmad({}, {10, 16, 10});
    hand_over(core, Pipe::kM, Pipe::kFix);
    core.copy_out(out().slice(0, 0, 10, 16), sums_.slice(0, 0, 10, 16));
  });
  EXPECT_TRUE(std::isnan(out_[0]));
}

TEST_F(Faults, AccessOutsideGlobalMemoryIsNotMade) {
  expect(Fault::kOutOfRange, "in",
         [&](Core& core) { core.copy_in(l1_matrix(0, kHalf, 17, 16), in(17)); });
  expect(Fault::kOutOfRange, "in", [&](Core& core) {
    fill_l0c(core);
    core.copy_out(in(), sums_);
  });
  std::vector<float> unlisted(256);
  expect(Fault::kOutOfRange, "GM", [&](Core& core) {
    fill_l0c(core);
    core.copy_out(MakeTensor(unlisted.data(), MakeLayout(16, 16)), sums_);
  });
  EXPECT_EQ(in_[0], 1);
  EXPECT_EQ(unlisted[0], 0);
}

TEST_F(Faults, TwoCoresMayAddToOneOutputButNotStoreIt) {
  const auto write = [&](bool adds) {
    return [&, adds](Core& core) {
      fill_l0c(core);
      core.copy_out(out(), sums_, {.atomicAdd = adds});
    };
  };
  EXPECT_TRUE(run(write(true), 24).ok());
  EXPECT_EQ(out_, std::vector<float>(256, 24 * 16));
  const Finding shared = expect(Fault::kSharedOutput, "out", write(false), 2);
  EXPECT_NE(shared.operation.core, shared.other.value_or(shared.operation).core);
}

TEST_F(Faults, ReadingBackAnOutputNeedsAnEvent) {
  expect(Fault::kRace, "out", [&](Core& core) {
    fill_l0c(core);
    core.copy_out(out(), sums_);
    core.copy_in(l1_matrix(1024, DType::kFloat32, 16, 16), out());
  });
}

TEST_F(Faults, NonsenseThrows) {
  EXPECT_THROW(run([](Core& core) { core.set_flag({Pipe::kM, Pipe::kFix, 8}); }), ValueError);
  EXPECT_THROW(run([](Core& core) { core.mmad({}, {4096, 16, 16}); }), ValueError);
  EXPECT_THROW(run([&](Core& core) { core.copy_in(l1_, in(8)); }), ValueError);
  EXPECT_THROW(run([&](Core& core) { core.copy_in(l1_, out()); }), TypeError);
  EXPECT_THROW(run([](Core&) {}, 25), ValueError);
  EXPECT_THROW(current_core(), ValueError);
}

}  // namespace
}  // namespace cubemm::cube
