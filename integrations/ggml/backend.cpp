#include "backend.hpp"

#include <ggml-backend-impl.h>
#include <ggml-cpp.h>

#include <algorithm>

#include "attention.hpp"
#include "errors.hpp"
#include "expert_layer.hpp"
#include "products.hpp"
#include "threads.hpp"

namespace cubemm::ggml {

namespace {

thread_local bool on_trial = false;

class Backend {
 public:
  Backend() : cpu_(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr)) {
    if (!cpu_) fail<std::runtime_error>("ggml has no CPU back end");
  }

  void set_threads(int threads) {
    team_ = SharedTeam(std::clamp(threads, 1, kMaxThreads));
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu_.get()));
    reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
        registry, "ggml_backend_set_n_threads"))(cpu_.get(), threads);
  }

  void compute(ggml_cgraph& graph) {
    for (int index = 0; index < graph.n_nodes;) index += compute_from(graph, index);
  }

 private:
  /// Returns how many nodes it did.
  int compute_from(ggml_cgraph& graph, int index) {
    const ggml_tensor& node = *graph.nodes[index];
    if (ggml_op_is_empty(node.op) || ggml_is_empty(&node) ||
        (node.flags & GGML_TENSOR_FLAG_COMPUTE) == 0) {
      return 1;
    }
    const Context context{&team_};
    if (node.op == GGML_OP_FLASH_ATTN_EXT && takes_attention(node)) {
      compute_attention(node, context);
      return 1;
    }
    if (!is_product(node) || !takes_product(node)) return leave_to_ggml(graph, index);
    if (node.op == GGML_OP_MUL_MAT_ID) {
      if (const int count = compute_expert_layer(graph, index, context); count > 0) return count;
    }
    compute_product(node, context);
    return 1;
  }

  /// For the nodes up to the next product, which were claimed for a layer that could not be fused.
  int leave_to_ggml(ggml_cgraph& graph, int first) {
    int end = first + 1;
    while (end < graph.n_nodes && !is_product(*graph.nodes[end])) ++end;
    ggml_cgraph part = graph;  // ggml does not export ggml_graph_view
    part.nodes += first;
    part.n_nodes = end - first;
    const ggml_status status = ggml_backend_graph_compute(cpu_.get(), &part);
    if (status == GGML_STATUS_ALLOC_FAILED) throw std::bad_alloc();
    if (status != GGML_STATUS_SUCCESS) fail<std::runtime_error>(ggml_status_to_string(status));
    return end - first;
  }

  SharedTeam team_{GGML_DEFAULT_N_THREADS};
  ggml_backend_ptr cpu_;
};

Backend& state_of(ggml_backend_t backend) { return *static_cast<Backend*>(backend->context); }

}  // namespace

ggml_backend_t make_backend(ggml_backend_dev_t device) {
  static ggml_guid guid{'c', 'u', 'b', 'e', 'm', 'm', 0x5e, 0x91, 0x0b, 0xd4, 0x37, 0xa8};
  static constexpr ggml_backend_i kInterface{
      .get_name = [](ggml_backend_t) { return "cubemm"; },
      .free =
          [](ggml_backend_t backend) {
            delete &state_of(backend);
            delete backend;
          },
      .graph_compute =
          [](ggml_backend_t backend, ggml_cgraph* graph) {
            return guarded([&] { state_of(backend).compute(*graph); });
          },
      // Called once a graph has been shared out.
      .graph_optimize = [](ggml_backend_t, ggml_cgraph*,
                           ggml_backend_graph_optimize_params*) { on_trial = false; }};
  on_trial = true;
  ggml_backend_t backend = nullptr;
  guarded([&] { backend = new ggml_backend{&guid, kInterface, device, new Backend}; });
  return backend;
}

bool is_on_trial() { return on_trial; }

void set_threads(ggml_backend_t backend, int threads) {
  on_trial = false;
  state_of(backend).set_threads(threads);
}

}  // namespace cubemm::ggml
