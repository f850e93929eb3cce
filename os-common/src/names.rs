//! Reads a list of transports, such as `shm,verbs:mlx5_0:port=2`.

use rdmem_core::Result;
use rdmem_core::internal::error;

/// What a list of transports asks for.
///
/// ```
/// let wanted = rdmem_os_common::Wanted::parse(" SHM, verbs:mlx5_0", &["verbs"])?;
/// assert!(wanted.has_shm && wanted.rails == ["mlx5_0"]);
/// # Ok::<(), rdmem_core::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Wanted {
    /// Whether it has shared memory.
    pub has_shm: bool,
    /// For each rail, what followed the first colon, in lower case.
    pub rails: Vec<String>,
    is_auto: bool,
}

impl Wanted {
    /// `nic_names` are the names of the system's own RDMA interface.
    pub fn parse(names: &str, nic_names: &[&str]) -> Result<Self> {
        let mut this = Self::default();
        for name in names.to_ascii_lowercase().split(',') {
            let (name, settings) = name.split_once(':').unwrap_or((name, ""));
            match (name.trim(), settings.trim()) {
                ("shm", "") => this.has_shm = true,
                ("auto", "") if !names.contains(',') => {
                    this = Self { has_shm: true, rails: vec![String::new()], is_auto: true };
                }
                (name, settings) if nic_names.contains(&name) => this.rails.push(settings.into()),
                _ => {
                    return Err(error!(
                        InvalidInput,
                        "there is no transport of that name; use `auto`, or a list of `shm`, \
                         `verbs` and `verbs:DEVICE`"
                    ));
                }
            }
        }
        Ok(this)
    }

    /// Gives `open` the text of each rail. For `auto`, one that fails is left out.
    pub fn open_rails(&self, mut open: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let opened = self.rails.iter().try_for_each(|text| open(text));
        if self.is_auto { Ok(()) } else { opened }
    }
}

/// With more digits a value can overflow in `humantime` or `parse_size`, which then panic.
const MAX_DIGITS: usize = 16;

/// Splits a rail's text into its device, if it names one, and the name and value of each setting.
/// Brackets go round a device that has colons in it. A setting with no `=`, or with too many
/// digits, comes with an empty name.
pub fn rail_words(text: &str) -> (Option<&str>, impl Iterator<Item = (&str, &str)>) {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let (first, rest) = bracketed.map_or((None, text), |(first, rest)| (Some(first), rest));
    let words = first.into_iter().chain(rest.split(':')).map(str::trim);
    let mut words = words.filter(|word| !word.is_empty()).peekable();
    let device = words.next_if(|word| !word.contains('='));
    let is_short = |word: &str| word.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS;
    let settings =
        words.map(move |word| word.split_once('=').filter(|_| is_short(word)).unwrap_or_default());
    (device, settings.map(|(name, value)| (name.trim_end(), value.trim_start())))
}
