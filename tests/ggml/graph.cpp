#include "graph.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

namespace cubemm::test {

namespace {

ggml_context_ptr new_context() {
  return ggml_context_ptr(ggml_init({size_t{1} << 20, nullptr, /*no_alloc=*/true}));
}

ggml_backend_dev_t load(const char* path) {
  ggml_backend_reg_t registry = ggml_backend_load(path);
  return registry != nullptr ? ggml_backend_reg_dev_get(registry, 0) : nullptr;
}

}  // namespace

ggml_backend_dev_t cpu_device() {
  static ggml_backend_dev_t device = load(CPU_BACKEND);
  return device;
}

ggml_backend_dev_t plugin_device() {
  cpu_device();
  static ggml_backend_dev_t device = load(PLUGIN);
  return device;
}

Graph::Graph(ggml_backend_dev_t home)
    : home_(home), matrices_(new_context()), others_(new_context()), nodes_(new_context()) {}

ggml_tensor* Graph::filled(ggml_tensor* tensor, float size) {
  std::normal_distribution<float> normal(0, size);
  std::vector<float> values(ggml_nelements(tensor));
  for (float& value : values) value = normal(random_);
  std::vector<uint8_t> bytes(ggml_nbytes(tensor));
  ggml_quantize_chunk(tensor->type, values.data(), bytes.data(), 0, ggml_nrows(tensor),
                      tensor->ne[0], nullptr);
  contents_.emplace_back(tensor, std::move(bytes));
  return tensor;
}

ggml_tensor* Graph::weights(ggml_type type, int64_t k, int64_t n, int64_t experts) {
  return filled(ggml_new_tensor_3d(matrices_.get(), type, k, n, experts),
                2 / std::sqrt(static_cast<float>(k)));
}

ggml_tensor* Graph::values(int64_t cols, int64_t rows, int64_t matrices) {
  return filled(ggml_new_tensor_3d(others_.get(), GGML_TYPE_F32, cols, rows, matrices), 1);
}

ggml_tensor* Graph::ids(const std::vector<int32_t>& ids, int64_t top_k) {
  ggml_tensor* tensor =
      ggml_new_tensor_2d(others_.get(), GGML_TYPE_I32, top_k, std::ssize(ids) / top_k);
  const auto* bytes = reinterpret_cast<const uint8_t*>(ids.data());
  contents_.emplace_back(tensor, std::vector(bytes, bytes + ggml_nbytes(tensor)));
  return tensor;
}

void Graph::schedule(const std::vector<ggml_tensor*>& outputs,
                     std::vector<ggml_backend_dev_t> devices) {
  const auto allocate = [&](const ggml_context_ptr& tensors, ggml_backend_dev_t device) {
    return buffers_
        .emplace_back(ggml_backend_alloc_ctx_tensors_from_buft(
            tensors.get(), ggml_backend_dev_buffer_type(device)))
        .get();
  };
  ggml_backend_buffer_set_usage(allocate(matrices_, home_), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  allocate(others_, cpu_device());
  for (const auto& [tensor, bytes] : contents_) {
    ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
  }
  graph_ = ggml_new_graph(context());
  for (ggml_tensor* output : outputs) ggml_build_forward_expand(graph_, output);

  devices.push_back(cpu_device());
  std::vector<ggml_backend_t> backends;
  backends.reserve(devices.size());
  for (ggml_backend_dev_t device : devices) {
    backends.push_back(backends_.emplace_back(ggml_backend_dev_init(device, nullptr)).get());
  }
  scheduler_.reset(ggml_backend_sched_new(backends.data(), nullptr,
                                          static_cast<int>(backends.size()),
                                          GGML_DEFAULT_GRAPH_SIZE, false, /*op_offload=*/true));
  ASSERT_TRUE(ggml_backend_sched_alloc_graph(scheduler(), graph_));
}

ggml_status Graph::compute() { return ggml_backend_sched_graph_compute(scheduler(), graph_); }

ggml_backend_dev_t Graph::device_of(ggml_tensor* node) const {
  return ggml_backend_get_device(ggml_backend_sched_get_tensor_backend(scheduler(), node));
}

std::vector<float> floats_of(const ggml_tensor* tensor) {
  std::vector<float> values(ggml_nelements(tensor));
  ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
  return values;
}

double distance(const ggml_tensor* got, const ggml_tensor* expected) {
  const std::vector<float> a = floats_of(got), b = floats_of(expected);
  double difference = 0, size = 0;
  for (size_t i = 0; i < b.size(); ++i) {
    difference = std::hypot(difference, a.at(i) - b[i]);
    size = std::hypot(size, b[i]);
  }
  return difference / size;
}

}  // namespace cubemm::test
