# Finds containerd's config files, and asks containerd what it makes of them.

function Get-ContainerdVersion {
    if (!$Run.Version) {
        $program = Get-NextContainerd
        if (![IO.File]::Exists($program)) { throw "containerd is not installed: there is no $program. Use a machine image that has it, or set windowsRuntime.containerd" }
        if ((Invoke-Program $program '--version').Out -notmatch '\sv?(\d+\.\d+)\.') { throw "$program --version does not print a version" }
        $Run.Version = [version]$Matches[1]
    }
    $Run.Version
}

# Returns the text of the config and of its imports by path, in the order in which containerd loads them.
function Read-Configs {
    $paths, $texts = @($Run.Containerd.Config), [ordered]@{}
    for ($i = 0; $i -lt $paths.Count; $i++) {
        $data = Get-Planned $paths[$i]
        $texts[$paths[$i]] = $(if ($data -clike '77u/*') { "$([char]65279)" }) + (ConvertFrom-Data $data)
        foreach ($import in Get-Strings (@(Get-Settings $texts[$paths[$i]]) -clike 'imports|=*')) {
            $import = $import.Replace('\', '/')
            if ($import -notmatch '^([a-z]:)?/') { $import = "$(Get-Folder $paths[$i])/$import" }
            # .NET Framework refuses a full path with a wildcard, so only a file's name may have one.
            if ((Get-Folder $import) -match '[*?]') { continue }
            $folder = (Get-Path "$(Get-Folder $import)/").TrimEnd('/')
            if (![IO.Directory]::Exists($folder)) { continue }
            $names = [string[]]@([IO.Directory]::GetFiles($folder) -replace '.*[\\/]' -like ($import -replace '.*/'))
            [Array]::Sort($names, [Collections.IComparer][StringComparer]::Ordinal)
            foreach ($name in $names) { if ($paths -notcontains "$folder/$name") { $paths += "$folder/$name" } }
        }
    }
    $texts
}

# Lists what containerd makes of a config, or returns nothing. Its own messages can quote a password, so only a line's number gets out.
function Get-Dump($Path) {
    $dump = Invoke-Program (Get-NextContainerd) '--config', $Path, 'config', 'dump'
    $Run.Place = if ($dump.Err -match '(?:row |\()(\d+)(?: column|,) \d+') { ", near line $($Matches[1] - 1)" }
    if (!$dump.Failed) { 'version|=0'; Get-Settings $dump.Out }
}

# Dumps a list of texts, from copies that import each other. The node's own files are not touched.
function Get-View($Texts) {
    $name, $imports = (Get-HashOfData (ConvertTo-Data ($Texts -join "`0"))), ''
    if ($Run.Views[$name]) { return $Run.Views[$name] }
    New-Folder $Run.Work
    for ($i = $Texts.Count - 1; $i -ge 0; $i--) {
        $text = -join @(foreach ($s in Split-Toml $Texts[$i]) { if ($s.Path -ceq 'imports|') { $s.Text -replace '[^\n]' } else { $s.Text } })
        [IO.File]::WriteAllText("$($Run.Work)/shadow.$i", "$(if ($imports -and !$i) { "imports = [$imports]" })`n$text")
        $imports = "'$($Run.Work)/shadow.$i',$imports"
    }
    ($Run.Views[$name] = Get-Dump "$($Run.Work)/shadow.0")
}

# View must have the settings of Alone where the path matches Ours, and those of Base elsewhere. This names one that it has not.
function Find-Difference($Base, $View, $Ours = '^$', $Alone = @()) {
    $settings = [Collections.Generic.HashSet[string]]::new([string[]](@(@($Base) -cnotmatch $Ours) + @(@($Alone) -cmatch $Ours)))
    $settings.SymmetricExceptWith([string[]]@($View))
    $names = [string[]]@(@($settings) -cnotmatch '=(""|''''|\[\])$|^(imports|version)\|=')
    [Array]::Sort($names, [Collections.IComparer][StringComparer]::Ordinal)
    "$($names[0])" -replace '(?s)\|=.*' -replace '\|', '.'
}

function Get-CriSetting($View, $Path) { Get-Strings (@($View) -cmatch "^plugins\|[^|]*\|$Path\|=") }
