import Foundation

/// A sentence for the user.
public struct Failure: LocalizedError {
    public let errorDescription: String?

    public init(_ sentence: String) { errorDescription = sentence }
}

/// A job's request.txt. runtime/devices/protocol.py defines the protocol.
public struct Request {
    static let version = 2

    public let target: String
    public let artifact: String
    public let computeUnits: String
    public let outputs: [String]
    let inputs: [Buffer]  // without their data
    let parts: [String]  // where each file `part-N` belongs
    var cases: Int
    let warmUp, minRuns, maxRuns, timeout, idleTimeout: Int
    let seconds: Double

    init(text: String) throws {
        var rows: [String: [String]] = [:]
        for line in text.split(separator: "\n") {
            let words = line.split(separator: " ", maxSplits: 1)
            rows[String(words.first ?? ""), default: []].append(words.dropFirst().joined())
        }
        func value<Value: LosslessStringConvertible>(_ key: String) throws -> Value {
            guard let value = rows[key]?.last.flatMap(Value.init) else { throw Failure("The request lacks \(key)") }
            return value
        }
        guard try value("protocol") == Self.version else {
            throw Failure("This app is from another version of Burstport")
        }
        target = try value("target")
        artifact = try value("artifact")
        computeUnits = try value("compute_units")
        outputs = rows["output"] ?? []
        inputs = try (rows["input"] ?? []).map(Self.input)
        cases = try value("cases")
        warmUp = try value("warm_up")
        minRuns = try value("min_runs")
        maxRuns = try value("max_runs")
        timeout = try value("timeout")
        idleTimeout = try value("idle_timeout")
        parts = rows["part"] ?? []
        seconds = try value("seconds")
        guard cases > 0 else { throw Failure("The request has no cases") }
    }

    /// Cuts inputs.bin into each case's arrays.
    func split(_ data: Data) throws -> [[Buffer]] {
        var rest = data
        return try (0..<cases).map { _ in
            try inputs.map { input in
                let size = try input.shape.reduce(input.elementSize(), *)
                guard size <= rest.count else { throw Failure("inputs.bin is cut short") }
                defer { rest = rest.dropFirst(size) }
                return Buffer(name: input.name, dtype: input.dtype, shape: input.shape, data: Data(rest.prefix(size)))
            }
        }
    }

    /// Parses an input's line: the type, the rank, each side, and a name that may hold spaces.
    private static func input(_ text: String) throws -> Buffer {
        let words = text.components(separatedBy: " ")
        guard words.count > 2, let rank = Int(words[1]), (0..<words.count - 2).contains(rank),
            case let shape = words[2..<2 + rank].compactMap({ Int($0) }), shape.count == rank
        else { throw Failure("Cannot understand the input \(text)") }
        return Buffer(name: words[(2 + rank)...].joined(separator: " "), dtype: words[0], shape: shape, data: Data())
    }
}
