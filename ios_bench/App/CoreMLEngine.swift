import BenchKit
import CoreML

private let units: [String: MLComputeUnits] = [
    "all": .all, "cpu": .cpuOnly, "cpu-gpu": .cpuAndGPU, "cpu-neural-engine": .cpuAndNeuralEngine,
]
private let types: [String: MLMultiArrayDataType] = [
    "float16": .float16, "float32": .float32, "float64": .double, "int32": .int32,
]

final class CoreMLEngine: Engine {
    let runtime = "Core ML"
    private let model: MLModel
    private let compiled: URL
    private let names: [String]
    private var arguments = MLDictionaryFeatureProvider()
    private var results: MLFeatureProvider?

    init(package: URL, request: Request) async throws {
        // Inside the job's folder, it is removed with the job.
        let compiled = package.deletingPathExtension().appendingPathExtension("mlmodelc")
        let scratch = try await MLModel.compileModel(at: package)
        try FileManager.default.moveItem(at: scratch, to: compiled)
        let configuration = MLModelConfiguration()
        configuration.computeUnits = units[request.computeUnits] ?? .all
        model = try await MLModel.load(contentsOf: compiled, configuration: configuration)
        self.compiled = compiled
        names = request.outputs
    }

    func set(inputs: [Buffer]) throws {
        var arrays: [String: Any] = [:]
        for input in inputs {
            guard let type = types[input.dtype] else { throw Failure("Core ML takes no \(input.dtype)") }
            let memory = UnsafeMutableRawBufferPointer.allocate(byteCount: max(1, input.data.count), alignment: 64)
            memory.copyBytes(from: input.data)
            let (shape, strides) = input.shape.isEmpty ? ([1], [1]) : (input.shape, input.strides)
            arrays[input.name] = try MLMultiArray(
                dataPointer: memory.baseAddress!, shape: shape.map { NSNumber(value: $0) }, dataType: type,
                strides: strides.map { NSNumber(value: $0) }, deallocator: { $0.deallocate() })
        }
        arguments = try MLDictionaryFeatureProvider(dictionary: arrays)
    }

    func run() throws {
        results = try autoreleasepool { try model.prediction(from: arguments) }
    }

    /// Rows may be padded, which the strides tell the driver.
    func outputs() throws -> [Buffer] {
        try names.map { name in
            guard let array = results?.featureValue(for: name)?.multiArrayValue,
                let dtype = types.first(where: { $0.value == array.dataType })?.key
            else { throw Failure("The package has no array \(name) among its outputs") }
            return Buffer(
                dtype: dtype, shape: array.shape.map(\.intValue), strides: array.strides.map(\.intValue),
                data: array.withUnsafeBytes { Data($0) })
        }
    }

    func computePlan() async throws -> [String: Int] {
        let plan = try await MLComputePlan.load(contentsOf: compiled, configuration: model.configuration)
        guard case .program(let program) = plan.modelStructure else { return [:] }
        var counts: [String: Int] = [:]
        for operation in program.functions["main"]?.block.operations ?? [] {
            switch plan.deviceUsage(for: operation)?.preferred {
            case .cpu?: counts["cpu", default: 0] += 1
            case .gpu?: counts["gpu", default: 0] += 1
            case .neuralEngine?: counts["neural-engine", default: 0] += 1
            default: break  // constants have no unit
            }
        }
        return counts
    }
}
