import BenchKit
import ExecuTorch
import Foundation

private let types: [String: DataType] = [
    "bool": .bool, "uint8": .byte, "int8": .char, "int16": .short, "int32": .int, "int64": .long,
    "float16": .half, "float32": .float, "float64": .double,
]

final class ExecuTorchEngine: Engine {
    let runtime = "executorch 1.5.0"  // the package branch that the project names
    private let module: Module
    private var arguments: [ValueConvertible] = []
    private var results: [Value] = []

    init(program: URL) throws {
        module = Module(filePath: program.path)
        try module.load("forward")
        // ExecuTorch would read row-major bytes as channels-last without a word.
        let inputs = try module.methodMetadata("forward").inputTensorMetadata.values
        guard inputs.allSatisfy({ $0.dimensionOrder == $0.dimensionOrder.sorted() }) else {
            throw Failure("One of its inputs is channels-last. Export it with Burstport")
        }
    }

    func set(inputs: [Buffer]) throws {
        arguments = try inputs.map { input -> ValueConvertible in
            guard let type = types[input.dtype] else { throw Failure("ExecuTorch takes no \(input.dtype)") }
            return AnyTensor(data: input.data, shape: input.shape, dataType: type)
        }
    }

    func run() throws {
        results = try autoreleasepool { () -> [Value] in try module.forward(arguments) }
    }

    func outputs() throws -> [Buffer] {
        try results.map { result in
            guard let tensor = result.anyTensor, let dtype = types.first(where: { $0.value == tensor.dataType })?.key
            else { throw Failure("One of its outputs is not a tensor of a known type") }
            var data = Data()
            tensor.bytes { pointer, count, type in data = Data(bytes: pointer, count: count * size(ofDataType: type)) }
            return Buffer(dtype: dtype, shape: tensor.shape, strides: tensor.strides, data: data)
        }
    }

    func computePlan() -> [String: Int] { [:] }
}
