#pragma once

#include <cubemm/cubemm.hpp>

namespace cubemm::ggml {

/// Runs on the OpenMP team that ggml uses, at the size that ggml gives it. At any size but OpenMP's
/// default the library would start threads of its own, and the two pools would spin against each
/// other.
class SharedTeam : public Executor {
 public:
  explicit SharedTeam(int threads) : threads_(threads) {}

  int concurrency() const override { return threads_; }

  void run(int count, const std::function<void(int)>& task) override {
#pragma omp parallel for schedule(static, 1) num_threads(threads_)
    for (int index = 0; index < count; ++index) task(index);
  }

 private:
  int threads_;
};

}  // namespace cubemm::ggml
