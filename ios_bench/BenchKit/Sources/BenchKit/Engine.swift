import Foundation

/// An array as it lies in memory.
public struct Buffer {
    public let name: String
    public let dtype: String  // as NumPy names it
    public let shape: [Int]
    public let strides: [Int]  // in elements
    public let data: Data

    /// Without strides, it is row-major.
    public init(name: String = "", dtype: String, shape: [Int], strides: [Int]? = nil, data: Data) {
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.strides = strides ?? shape.indices.map { shape[($0 + 1)...].reduce(1, *) }
        self.data = data
    }

    func elementSize() throws -> Int {
        guard let bits = dtype == "bool" ? 8 : Int(dtype.filter(\.isNumber)) else {
            throw Failure("This app takes no input of type \(dtype)")
        }
        return bits / 8
    }
}

/// One loaded artifact. Only `run` is timed.
public protocol Engine {
    var runtime: String { get }
    func set(inputs: [Buffer]) throws
    func run() throws
    func outputs() throws -> [Buffer]
    /// How many operators go to each compute unit.
    func computePlan() async throws -> [String: Int]
}

/// What only Apple's frameworks can do.
public protocol Platform {
    func load(_ artifact: URL, for request: Request) async throws -> Engine
    func condition() async -> Condition
    /// The process's footprint in bytes.
    func memory() -> (now: Int, peak: Int)
}
