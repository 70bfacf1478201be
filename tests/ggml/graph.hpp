// Builds small ggml graphs of random values, and runs them as llama.cpp does.
#pragma once

#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <functional>
#include <random>
#include <vector>

namespace cubemm::test {

/// Loads ggml's CPU back end, and returns its device.
ggml_backend_dev_t cpu_device();

/// Loads the plug-in, and returns its device, or null if it declined.
ggml_backend_dev_t plugin_device();

/// Graphs that are built alike hold the same values.
class Graph {
 public:
  /// Matrices go to `home`'s buffer type, and everything else to the CPU's.
  explicit Graph(ggml_backend_dev_t home);

  ggml_context* context() const { return nodes_.get(); }
  ggml_tensor* weights(ggml_type type, int64_t k, int64_t n, int64_t experts = 1);
  ggml_tensor* values(int64_t cols, int64_t rows, int64_t matrices = 1);
  ggml_tensor* ids(const std::vector<int32_t>& ids, int64_t top_k);

  /// Shares the graph out between `devices` and then the CPU.
  void schedule(const std::vector<ggml_tensor*>& outputs, std::vector<ggml_backend_dev_t> devices);
  ggml_status compute();
  ggml_backend_sched_t scheduler() const { return scheduler_.get(); }
  ggml_backend_dev_t device_of(ggml_tensor* node) const;

 private:
  ggml_tensor* filled(ggml_tensor* tensor, float size);

  ggml_backend_dev_t home_;
  std::minstd_rand random_;
  ggml_context_ptr matrices_, others_, nodes_;
  std::vector<std::pair<ggml_tensor*, std::vector<uint8_t>>> contents_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  std::vector<ggml_backend_ptr> backends_;
  ggml_backend_sched_ptr scheduler_;
  ggml_cgraph* graph_ = nullptr;
};

std::vector<float> floats_of(const ggml_tensor* tensor);

/// The norm of the difference over that of `expected`.
double distance(const ggml_tensor* got, const ggml_tensor* expected);

}  // namespace cubemm::test
