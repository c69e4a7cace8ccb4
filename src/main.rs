/// With its `override` feature it also serves librdkafka, which allocates for every record.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    runbound::cli::main()
}
