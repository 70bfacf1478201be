#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <thread>

#include "core/threads.hpp"
#include "exact_problem.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

class Threads : public testing::Test {
 protected:
  void SetUp() override { set_num_threads(4); }
  void TearDown() override {
    set_num_threads(0);
    set_executor(nullptr);
  }
  static bool solves() { return ExactProblem(40, 1000, 600).solves_with_linear(); }
};

TEST_F(Threads, AHostExecutorMayRunTasksOneByOne) {
  struct Backwards : Executor {
    int concurrency() const override { return 5; }
    void run(int count, const std::function<void(int)>& task) override {
      most = std::max(most, count);
      while (count-- > 0) task(count);
    }
    int most = 0;
  } executor;
  set_executor(&executor);
  EXPECT_TRUE(solves());
  EXPECT_EQ(executor.most, 5);
}

TEST_F(Threads, EachTaskRunsOnceWhateverTheSizeOfOpenMpsTeam) {
  const int original = omp_get_max_threads();
  for (const int team : {2, 4, 6}) {
    omp_set_num_threads(team);
    for (int count = 1; count < 12; ++count) {
      std::vector<int> runs(2 * static_cast<size_t>(count));
      cubemm::Threads().run(count, [&](int outer) {
        cubemm::Threads().run(2, [&](int inner) { ++runs[2 * outer + inner]; });
      });
      EXPECT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
    EXPECT_TRUE(solves());
  }
  omp_set_num_threads(original);
}

TEST_F(Threads, WorksInsideAParallelRegion) {
  int solved = 0;
#pragma omp parallel for num_threads(3) reduction(+ : solved)
  for (int i = 0; i < 3; ++i) solved += solves() ? 1 : 0;
  EXPECT_EQ(solved, 3);
}

TEST_F(Threads, EightCallersAtOnce) {
  std::atomic<int> solved = 0;
  {
    std::vector<std::jthread> callers;
    callers.reserve(8);
    for (int i = 0; i < 8; ++i) {
      callers.emplace_back(
          [&, i] { solved += ExactProblem(9 + i, 700, 500 + i).solves_with_linear() ? 1 : 0; });
    }
  }
  EXPECT_EQ(solved, 8);
}

TEST_F(Threads, EveryKindOfCallMatchesOneThread) {
  const auto results = [] {
    const Matrix x = Matrix::random(DType::kBFloat16, 64, 1024);
    const PackedWeights w =
        pack(quantize(Matrix::random(DType::kFloat32, 512, 1024).view(), DType::kE4M3));
    const Matrix down = Matrix::random(DType::kE2M1, 1024, 256);
    const Matrix deep = Matrix::random(DType::kBFloat16, 32, 8192);
    const Matrix shares = Matrix::random(DType::kFloat32, 64, 2);
    const Matrix y(DType::kFloat32, 64, 1024 + 512 + 64 + 32);
    MoE(w, down)(x, std::vector<int64_t>(128), shares.view(), y.view().slice(0, 0, 64, 1024));
    linear(x, w, y.view().slice(0, 1024, 64, 512), {.activations = DType::kInt8});
    matmul(x.view(), x.view().transposed(), y.view().slice(0, 1536, 64, 64));
    for (const int64_t row : {0, 32}) {
      matmul(deep.view(), deep.view().transposed(), y.view().slice(row, 1600, 32, 32));
    }
    return values_of(y);
  };
  const std::vector<double> shared = results();
  set_num_threads(1);
  EXPECT_EQ(shared, results());
}

TEST_F(Threads, WorksAfterAFork) {
  ASSERT_TRUE(solves());
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(solves() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(solves());
}

TEST_F(Threads, AWorkersExceptionReachesTheCaller) {
  const auto task = [](int worker) {
    if (worker == 2) throw std::bad_alloc();
  };
  EXPECT_THROW(cubemm::Threads().run(4, task), std::bad_alloc);
  EXPECT_TRUE(solves());
}

TEST_F(Threads, TheCallersRoundingModeIsIgnoredAndKept) {
  const std::vector<float> x{6, 0.6F};
  std::vector<float> rounded(2);
  std::fesetround(FE_UPWARD);
  dequantize(quantize(view(x.data(), 1, 2), DType::kE2M1), view(rounded.data(), 1, 2));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(rounded[1], 0.5F);
}

}  // namespace
}  // namespace cubemm::test
