import BenchKit
import Foundation

/// A stand-in for Apple's frameworks. Its network returns each input with the axes reversed, by strides alone.
public final class StandInPlatform: Platform, Engine {
    public let runtime = "stand-in engine"
    public private(set) var runs = 0
    private var inputs: [Buffer] = []

    public init() {}

    public func load(_ artifact: URL, for request: Request) async throws -> Engine {
        guard FileManager.default.fileExists(atPath: artifact.path) else { throw Failure("No \(request.artifact)") }
        if (try? Data(contentsOf: artifact)) == Data("hang".utf8) { try await Task.sleep(nanoseconds: 60_000_000_000) }
        if artifact.pathExtension == "mlpackage" {  // whole, or Core ML would refuse it
            _ = try Data(contentsOf: artifact.appendingPathComponent("Data/com.apple.CoreML/model.mlmodel"))
        }
        return self
    }

    public func condition() -> Condition { Condition(thermalState: 1, battery: 0.8, charging: true, lowPower: false) }
    public func memory() -> (now: Int, peak: Int) { (1000, 5000) }
    public func set(inputs: [Buffer]) { self.inputs = inputs }
    public func computePlan() -> [String: Int] { ["neural-engine": 3, "cpu": 1] }

    public func run() {
        runs += 1
        Thread.sleep(forTimeInterval: 0.001)
    }

    public func outputs() -> [Buffer] {
        inputs.map { Buffer(dtype: $0.dtype, shape: $0.shape.reversed(), strides: $0.strides.reversed(), data: $0.data) }
    }
}
