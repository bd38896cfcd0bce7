#include "network.h"

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>
#include <executorch/runtime/platform/runtime.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "profiler.h"

#if __has_include(<executorch/extension/threadpool/threadpool.h>)
#include <executorch/extension/threadpool/threadpool.h>
#else
// The wheel exports these, and ships no header for them.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  size_t get_thread_count() const;
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool
#endif

namespace burstport {
namespace {

using executorch::aten::ScalarType;
using executorch::extension::Module;
using executorch::runtime::Error;

const std::map<std::string, ScalarType> kTypes = {
    {"bool", ScalarType::Bool},    {"uint8", ScalarType::Byte},    {"int8", ScalarType::Char},
    {"int16", ScalarType::Short},  {"int32", ScalarType::Int},     {"int64", ScalarType::Long},
    {"float16", ScalarType::Half}, {"float32", ScalarType::Float}, {"float64", ScalarType::Double},
};

ScalarType scalar_type(const Input& input) {
  if (!kTypes.count(input.dtype)) throw std::runtime_error("This runner takes no input of type " + input.dtype);
  return kTypes.at(input.dtype);
}

void check(Error error, const std::string& action) {
  if (error == Error::Ok) return;
  throw std::runtime_error("ExecuTorch " EXECUTORCH_VERSION " cannot " + action + " (" +
                           executorch::runtime::to_string(error) + "). Export it again with this version");
}

template <typename Value>
Value checked(executorch::runtime::Result<Value> result, const std::string& action) {
  check(result.error(), action);
  return std::move(*result);
}

// Moves each element of a row-major array to where `strides` puts it.
Bytes scatter(const Bytes& rows, const std::vector<int32_t>& shape, const std::vector<int32_t>& strides, size_t size) {
  Bytes laid_out(rows.size());
  for (size_t element = 0; element < rows.size() / size; ++element) {
    size_t place = 0;
    for (size_t axis = shape.size(), rest = element; axis--; rest /= shape[axis]) {
      place += rest % shape[axis] * strides[axis];
    }
    std::memcpy(&laid_out[place * size], &rows[element * size], size);
  }
  return laid_out;
}

}  // namespace

Network::Network(const std::string& path, std::unique_ptr<executorch::runtime::EventTracer> tracer)
    : module_(path, Module::LoadMode::File, std::move(tracer)) {
  check(module_.load(executorch::runtime::Program::Verification::InternalConsistency), "read it");
  const auto method = checked(module_.method_meta("forward"), "find its method");
  for (size_t index = 0; index < method.num_backends(); ++index) {
    const std::string backend = checked(method.get_backend_name(index), "list its delegates");
    if (!executorch::runtime::get_backend_class(backend.c_str())) {
      throw std::runtime_error("This runner was built without " + backend +
                               ". Run burstport build-runner again, with --vulkan or --qnn");
    }
  }
  check(module_.load_method("forward"), "load it");
}

Arguments Network::prepare(const std::vector<Input>& inputs, std::vector<Bytes>& arrays) {
  const auto method = checked(module_.method_meta("forward"), "find its method");
  if (method.num_inputs() != inputs.size()) {
    throw std::runtime_error("It takes " + std::to_string(method.num_inputs()) + " inputs, not " +
                             std::to_string(inputs.size()));
  }
  Arguments arguments;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const auto wanted = checked(method.input_tensor_meta(index), "describe its inputs");
    const std::vector<int32_t> shape(wanted.sizes().begin(), wanted.sizes().end());
    const ScalarType type = scalar_type(inputs[index]);
    if (shape != inputs[index].shape || type != wanted.scalar_type()) {
      throw std::runtime_error("Its input " + std::to_string(index) + " has another shape or type than was given");
    }
    // ExecuTorch copies an input's bytes as they are, whatever its layout.
    const std::vector<uint8_t> order(wanted.dim_order().begin(), wanted.dim_order().end());
    std::vector<int32_t> strides(shape.size());
    int32_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); stride *= shape[*axis++]) strides[*axis] = stride;
    if (!std::is_sorted(order.begin(), order.end())) {
      arrays[index] = scatter(arrays[index], shape, strides, executorch::runtime::elementSize(type));
    }
    arguments.tensors.push_back(
        executorch::extension::make_tensor_ptr(shape, static_cast<void*>(arrays[index].data()), order, strides, type));
    arguments.values.emplace_back(*arguments.tensors.back());
  }
  return arguments;
}

std::vector<EValue> Network::run(const Arguments& arguments) {
  auto outputs = module_.forward(arguments.values);
  if (!outputs.ok()) check(outputs.error(), "run it");
  return std::move(*outputs);
}

std::map<std::string, double> profile([[maybe_unused]] const std::string& path,
                                      [[maybe_unused]] const Arguments& arguments) {
  std::map<std::string, double> totals;
#ifdef ET_EVENT_TRACER_ENABLED
  Network network(path, std::make_unique<Profiler>(totals));
  network.run(arguments);
  totals.clear();  // the first run also touches the memory
  network.run(arguments);
#endif
  return totals;
}

size_t use_threads(unsigned threads) {
  executorch::runtime::runtime_init();
  auto* pool = executorch::extension::threadpool::get_threadpool();
  if (!pool) throw std::runtime_error("ExecuTorch does not recognize this processor");
  if (threads) pool->_unsafe_reset_threadpool(threads);
  return pool->get_thread_count();
}

size_t size_in_bytes(const Input& input) {
  size_t size = executorch::runtime::elementSize(scalar_type(input));
  for (const int32_t side : input.shape) size *= side;
  return size;
}

std::string dtype_name(ScalarType type) {
  for (const auto& [name, known] : kTypes) {
    if (known == type) return name;
  }
  throw std::runtime_error(std::string("This runner returns no output of type ") + executorch::runtime::toString(type));
}

}  // namespace burstport
