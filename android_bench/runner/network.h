// One ExecuTorch program. Failures are thrown as std::runtime_error, with a sentence for the user.
#pragma once

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "request.h"

namespace burstport {

using Bytes = std::vector<char>;
using executorch::runtime::EValue;

// It points into the Bytes that it was made from.
struct Arguments {
  std::vector<executorch::extension::TensorPtr> tensors;
  std::vector<EValue> values;
};

class Network {
 public:
  explicit Network(const std::string& path, std::unique_ptr<executorch::runtime::EventTracer> tracer = nullptr);

  // Takes row-major arrays, and reorders in place those that the program wants in another layout.
  Arguments prepare(const std::vector<Input>& inputs, std::vector<Bytes>& arrays);
  // The outputs last until the next run.
  std::vector<EValue> run(const Arguments& arguments);

 private:
  executorch::extension::Module module_;
};

// Milliseconds in each kind of operator. Empty if ExecuTorch was built without its event tracer.
std::map<std::string, double> profile(const std::string& path, const Arguments& arguments);

// Sizes the pool, unless `threads` is 0, and returns its size. Call it before loading.
size_t use_threads(unsigned threads);

size_t size_in_bytes(const Input& input);
std::string dtype_name(executorch::aten::ScalarType type);

}  // namespace burstport
