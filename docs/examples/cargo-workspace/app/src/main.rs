use pylinkwrap_launch::{Error, Grid, device, launch};
use statistics::{Bins, histogram};

fn main() -> Result<(), Error> {
    let device = device!()?;
    let values: Vec<i64> = (0..300).map(|number| number * number % 97).collect();
    let (buffer, mut counts) = (device.buffer(&values)?, device.buffer(&[0; 4])?);
    let (grid, bins) = (Grid::new(2, 48), Bins { start: 0, width: 20 });

    // SAFETY: the threads write only atomics.
    let too_few_bins = unsafe { launch!(device, histogram, grid, &buffer, bins, false, &mut counts) };
    assert!(matches!(too_few_bins, Err(Error::Panic(message)) if message.contains("src/lib.rs:")));
    counts.write(&[0; 4])?;
    unsafe { launch!(device, histogram, grid, &buffer, bins, true, &mut counts)? };

    let mut expected = [0; 4];
    values.iter().for_each(|value| expected[(*value as usize / 20).min(3)] += 1);
    assert_eq!(counts.read()?, expected);
    let sum = std::thread::spawn(move || statistics::sum(device, &buffer)).join().unwrap()?;
    assert_eq!(sum, values.iter().sum());
    println!("the histogram {expected:?} and the sum {sum} are right");
    Ok(())
}
